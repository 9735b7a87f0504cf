package neotoma

// Writes that overlap, against a real server.

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"
)

// holdBack makes the next writes form a batch, which leaves only when it is full.
func holdBack(client *Client) { client.batches.heldUntil = time.Now().Add(time.Hour) }

func TestOverlappingWritesEachGetTheirOwnAnswer(t *testing.T) {
	client, thing := owner(t)
	nameless := Facts{Type: thing, Fields: Fields{"n": 1}}
	alone := errorOf(client.Store(t.Context(), nameless))
	holdBack(client)
	results, failures := make([]*Result, writesPerBatch), make([]error, writesPerBatch)
	var writers sync.WaitGroup
	for index := range results {
		statement := Facts{Type: thing, Key: strconv.Itoa(index), Fields: Fields{"f" + strconv.Itoa(index): 1}}
		if index == 0 {
			statement = nameless
		}
		writers.Go(func() { results[index], failures[index] = client.Store(t.Context(), statement) })
	}
	writers.Wait()
	equal(t, failures[0], alone)
	for index := 1; index < len(results); index++ {
		stored := must(results[index], failures[index])
		equal(t, []any{stored.Applied, stored.Replayed}, []any{[]string{"f" + strconv.Itoa(index)}, false})
	}
}

func TestAWriteThatGivesUpBeforeItsBatchLeavesIsNotSent(t *testing.T) {
	client, thing := owner(t)
	holdBack(client)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	statement := Facts{Type: thing, Key: "a", Fields: Fields{"n": 1}}
	refused(t, errorOf(client.Store(ctx, statement)), ErrTimedOut, "")
	created := make(chan bool, writesPerBatch)
	for range writesPerBatch {
		go func() { created <- must(client.Store(t.Context(), statement)).Created }()
	}
	anyCreated := false
	for range writesPerBatch {
		anyCreated = <-created || anyCreated
	}
	equal(t, anyCreated, true)
}

func TestABatchWhoseReplyIsLostIsStoredOnce(t *testing.T) {
	between, thing := newProxy(t), newName()
	client := connect(t, between.Config)
	before := storeSome(t, client, thing, 1)[0]
	holdBack(client)
	between.losesNextReply.Store(true)
	var writers sync.WaitGroup
	for range writesPerBatch {
		writers.Go(func() {
			if !must(client.Store(t.Context(), Facts{Type: thing, New: true, Fields: Fields{"n": 1}})).Replayed {
				t.Error("It was not stored by its batch.")
			}
		})
	}
	writers.Wait()
	equal(t, storeSome(t, client, thing, 1)[0], before+writesPerBatch+1)
}
