"""Says what a model should know, as text within a budget of tokens.

`answers` turns a request into sections: those of a `briefing`, of `questions` or of `changes`,
which draw on `neighbours` and `doubts`. A section is a lazy run of entries, best first. `pages`
takes from each in turn until the budget is spent, and then says what was left out. Every entry is
written with `wording`, through which all stored text passes.

All of it reads one `View`, so it sees one moment and keeps to the caller's grants. Its reads have
bounds that do not depend on the size of the space, and a bound that was met is reported. Nothing
is remembered between calls, and the clock comes in with the request.
"""
