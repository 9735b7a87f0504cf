// Worker is for tests/leases/test_fleet.py, which says what it must do.
//
//	worker KEY LEASE_SECONDS
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"neotoma.invalid/neotoma"
)

func main() {
	ctx, key, input := context.Background(), os.Args[1], bufio.NewScanner(os.Stdin)
	duration, err := time.ParseDuration(os.Args[2] + "s")
	if err != nil {
		log.Fatal(err)
	}
	client, err := neotoma.Connect(ctx, neotoma.Config{Key: key})
	if err != nil {
		log.Fatal(err)
	}
	job := neotoma.Job{Type: "task", Where: []neotoma.Filter{neotoma.Equal("status", "open")}, Duration: duration, OnOutcome: report}
	log.Fatal(client.Work(ctx, job, func(_ context.Context, task *neotoma.Snapshot, _ *neotoma.Lease) ([]neotoma.Statement, error) {
		fmt.Println("took", task.EntityId)
		if !input.Scan() {
			os.Exit(1)
		}
		return []neotoma.Statement{
			neotoma.Facts{Type: "result", New: true, Fields: neotoma.Fields{"by": key}},
			neotoma.Link{From: neotoma.EntityOf(0), Kind: "of", To: task.EntityId},
			neotoma.Facts{EntityID: task.EntityId, Fields: neotoma.Fields{"status": "done", "by": key}},
		}, nil
	}))
}

func report(task *neotoma.Snapshot, err error) {
	switch {
	case err == nil:
		fmt.Println("finished", task.EntityId)
	case errors.Is(err, neotoma.ErrLeaseLost):
		fmt.Println("lost", task.EntityId)
	default:
		fmt.Println(err)
	}
}
