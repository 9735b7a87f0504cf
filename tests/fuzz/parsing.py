"""What runs in the child of test_files.py."""

import io
import os

from neotoma import NeotomaError, check_archive, check_evidence
from neotoma._documents.conditions import conditions
from neotoma.operations.queries import filters_of

_FIELDS = {
    "total": {"type": "decimal"},
    "tags": {"type": "list", "element_type": "text"},
    "due": {"type": "date"},
    "at": {"type": "timestamp"},
    "firm": {"type": "reference"},
}


def process_id():
    """Unlike `os.getpid`, it has the child import all this before its memory is capped."""
    return os.getpid()


def result_of(parser, *arguments):
    try:
        return repr(parser(*arguments))
    except NeotomaError:
        return None
    except Exception as error:
        error.add_note(f"The input: {arguments!r:.500}")
        raise


def archive(content, public_key):
    return check_archive(io.BytesIO(content), public_key)


def evidence(content, public_key):
    return check_evidence(io.BytesIO(content), public_key)


def condition(text):
    return filters_of(conditions([text], _FIELDS))
