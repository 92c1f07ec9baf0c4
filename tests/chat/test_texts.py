"""Text on its way to and from a chat."""

import json

from hypothesis import given
from hypothesis import strategies as st

from nightforge.services.chat.messenger import split, units
from nightforge.services.chat.notices import of_approval
from nightforge.services.serving.storage.tasks import PendingApproval

INVISIBLE = "\x7f\u202e\u200b\u2028\u3164\ufe0f\U000e0041"


def approval(argument):
    what = f"call pay with {json.dumps({'to': argument}, ensure_ascii=False)}"
    return of_approval(PendingApproval(id="1", task_id="2", agent_id="bot", caller="shop", what=what), 999).write()


@given(st.text("ab .\n\u0301\u200d\U0001f600\u4e2d", max_size=200), st.integers(2, 40))
def test_pieces_fit_and_lose_only_blanks(text, longest):
    pieces = split(text, longest)
    assert all(piece.strip() and units(piece) <= longest for piece in pieces)
    assert "".join("".join(pieces).split()) == "".join(text.split())


@given(st.text(max_size=20) | st.text(f"a \\{INVISIBLE}", max_size=20))
def test_arguments_that_can_be_allowed_are_shown_exactly(argument):
    message = approval(argument)
    assert "Allow" in message.buttons and not set(INVISIBLE) & set(message.text)
    assert json.loads(message.text.partition(" with ")[2]) == {"to": argument}


def test_a_call_with_a_secret_can_only_be_denied():
    message = approval("https://shop:hunter22@example.com")
    assert list(message.buttons) == ["Deny"] and "hunter22" not in message.text
