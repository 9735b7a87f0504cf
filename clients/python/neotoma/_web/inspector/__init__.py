"""The inspector: pages rendered here, and a small script that keeps them up to date.

Reading. `app` routes a signed-in browser's request to a function in its table of PAGES. That is
given a `Visit`, through which it asks the server and renders a template. An open page hears how far
the log has come, and fetches itself again when it is behind. While someone is filling in a form it
only offers to, and then keeps what was typed in each control that has an ID.

Acting. A template offers only what `visit.may(action, type)`, in a form of this kind:

    {% call show.form("/entities/" ~ id ~ "/delete", seen=entity.version) %}
      <button class="button">Delete</button>
    {% endcall %}

It is posted to a function in the table of ACTS, which takes the `Visit` and the `Form`, writes with
`form.key` as the idempotency key, and returns `Done`. The rest is the same for every act:

- Only the inspector's own pages may post (`app`).
- The same form sent again gets the first answer (`acts.Ledger`). After a tap the page takes no
  other for a moment, since another button may have moved under the finger.
- The page is shown again under the message of `Done`, with its Undo, until that is dismissed.
- A `NeotomaError` leaves the page as it is. It is shown beside the control that its fault names, as
  in `invalid("reason", ...)`, or else as a message. So is the news that the server is down.
- An error whose code is ABORTED says that the page was out of date, so the page catches up too.
  `acts.guarded` raises one if a field has changed, and lets other fields change freely.
- Focus goes to the refused control, or to the message. If the form was in an element marked
  `data-item`, it goes to the item that is now in that place, so a list can be worked through.
"""
