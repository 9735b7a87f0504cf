"""Three questions about an invented week, each answered by one call of 1,500 tokens."""

import re
from datetime import timedelta

from neotoma_server.recall.pages import estimated_tokens
from tests.recall.reading import line, sections


def asked(week, *words, **options):
    recalled = week.claude.recall(*words, now=week.now, **options)
    assert estimated_tokens(recalled.text) <= 1500
    return recalled, sections(recalled.text)


def test_what_should_i_know_now(week):
    assert 75 <= week.claude.count() <= 90
    _, told = asked(week)

    line(told["Preferences"], '"meeting times"', '"never before 10:00"', "[owner, ")
    line(told["Preferences"], '"report format"', '"one page, no slides"')
    line(told["Decisions"], '"Bill in euros only"', '"Exchange losses in spring"')
    line(told["Decisions"], '"Use lidar at the docks"')
    assert len(told["Decisions"]) == 2  # Not the one that is superseded.

    work = told["Open work"]
    assert re.match(r'OVERDUE task_\w{8} "Send the renewal quote".*"Tomas Berg"', work[0])
    assert re.match(r'DUE TODAY task_\w{8} "Calibrate the dock sensors"', work[1])
    line(work, '"INV-1041"', "amount 4800.00", '"Halden Robotics"', "[billing, ")
    line(work, '"Inspect the freezers"', f"due {week.today + timedelta(days=6)}")
    for title in ("Order spare grippers", "Write the safety case"):
        line(work, f'"{title}":')
    assert len(work) == 8  # And two projects, but nothing that is done or paid.

    assert told["Next 7 days"] == [line(told["Next 7 days"], '"Site visit"')]
    [message] = told["Unanswered messages to you"]
    assert '"May I write off the late fee for Bluefin?" [billing, ' in message
    line(
        told["Open conflicts"], '"555 0199" [billing', 'CONFLICTS with "555 0100" [crm from hubspot'
    )
    line(told["Changed since yesterday"], '"Chase the signed contract"', '"open"', '-> "done"')


def test_everything_about_this_company(week):
    halden = week.ids["Halden Robotics"]
    for recalled, told in (asked(week, "everything about Halden"), asked(week, about=halden)):
        assert recalled.entity_ids[0] == halden
        [company] = told["Best matches"]
        line([company], halden[:16], '"halden.example"', '"warehouse robots" [crm from hubspot')
        line([company], 'plan "enterprise"', '"555 0199" [billing', 'CONFLICTS with "555 0100"')

        linked = told["Linked"]
        line(
            linked, '"Priya Nair":', "<-employer-", '"priya@halden.example"', '"Head of operations"'
        )
        line(linked, '"Wen Zhao":', '"Engineer"')
        line(linked, '"INV-1041"', 'status "sent"', "4800.00")
        line(linked, '"Renewal risk"', '"They may leave unless support answers within a day."')
        line(linked, "-sponsors [claude, ", '"Dock automation"')
        # Two links away, each under the one that it is reached through.
        tomas = linked.index(line(linked, '"Tomas Berg"', '"Chief financial officer"'))
        assert re.match(r'  <-assignee- task_\w{8} "Send the renewal quote"', linked[tomas + 1])
        for title in ("Use lidar at the docks", "Write the safety case", "Site visit"):
            assert line(linked, f'"{title}"').startswith("  <-")

        line(told["Passages"], '"Priya"', '"Halden will sign if the pilot starts in March."')
        line(told["Earlier values"], '"Halden Robotics": plan "basic"', '-> "enterprise"')
        assert "Left out" not in told
        assert "Bluefin" not in recalled.text


def test_what_changed_since_yesterday(week):
    _, told = asked(week, since=week.yesterday)
    changed, new = told.values()
    days = [week.today + timedelta(days=offset) for offset in (3, 6)]
    line(changed, '"Chase the signed contract": status "open" -> "done" [claude, ')
    line(changed, '"INV-1042": status "sent" -> "paid" [billing, ')
    line(changed, 'title "Finance lead" -> "Chief financial officer" [crm from hubspot, ')
    line(changed, f'"Inspect the freezers": due {days[0]} -> {days[1]}')
    line(changed, '"Bus depot": deleted [owner, ')
    line(changed, '"Mina Park": linked -advises-> ', '"Cold chain audit"')
    line(new, '"Order spare grippers": status "open"')
    line(new, "May I write off the late fee")
    assert (len(changed), len(new)) == (6, 2)


def test_every_budget_is_kept_and_what_does_not_fit_is_owned_up_to(week):
    for question in ({}, {"text": "Halden"}, {"since": week.yesterday}):
        whole = week.claude.recall(**question, max_tokens=20_000)
        for budget in (100, 130, 249, 250, 400, 800):
            recalled = week.claude.recall(**question, max_tokens=budget)
            assert estimated_tokens(recalled.text) <= budget
            assert recalled.entity_ids
            if set(recalled.entity_ids) != set(whole.entity_ids):
                assert "# Left out\n" in recalled.text
    told = sections(week.claude.recall("Halden", max_tokens=500).text)
    line(told["Left out"], f"Linked: {11 - len(told['Linked'])} more; recall about")


def test_a_prompt_recalls_only_what_it_is_plainly_about(week):
    def first(prompt):
        recalled = week.claude.recall(prompt, only_relevant=True)
        assert bool(recalled.text) == bool(recalled.entity_ids)
        return next(iter(recalled.entity_ids), None)

    for prompt, name in {
        "Draft a reply to Priya about the delay": "Priya Nair",
        "what's going on with bluefin?": "Bluefin Foods",
        "has INV-1041 been paid yet": "INV-1041",
        "who is wen@halden.example": "Wen Zhao",
        "which report format do I like?": "report format",
        "why did we pick lidar for the docks": "Use lidar at the docks",
    }.items():
        assert first(prompt) == week.ids[name], prompt
    for prompt in (
        "Fix the failing test in parser.py and update the docs",
        "Write a function that will open a file and send it",
        "yes",
        "thanks, that is done",
        "Review this software for bugs",
        "what is it?",
        " ",
    ):
        assert first(prompt) is None, prompt
