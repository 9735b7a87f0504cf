// Tasks files a task, hears of it, and closes it. It needs a running server: neotoma-server serve.
package main

import (
	"context"
	"fmt"
	"log"

	"neotoma.invalid/neotoma"
)

func main() {
	ctx := context.Background()
	client, err := neotoma.Connect(ctx, neotoma.Config{})
	check(err)
	defer client.Close()

	watch, err := client.Watch(ctx, neotoma.WatchOptions{Types: []string{"task"}})
	check(err)
	fields := neotoma.Fields{"status": "open", "budget": neotoma.Decimal("19.90")}
	_, err = client.Store(ctx, neotoma.Facts{Type: "task", New: true, Fields: fields})
	check(err)

	for event, err := range watch.Events() {
		check(err)
		task, err := client.Get(ctx, event.EntityId)
		check(err)
		fmt.Println(task.Values["status"], task.Values["budget"], event.Writer.Tier)
		if task.Values["status"] == "done" {
			break
		}
		_, err = client.Update(ctx, neotoma.Facts{EntityID: task.EntityId, Fields: neotoma.Fields{"status": "done"}})
		check(err)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
