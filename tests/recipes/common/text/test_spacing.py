import pytest

from frostline.recipes.common.text.spacing import join_text


@pytest.mark.parametrize(
    ("pieces", "joined"),
    [
        (["one ", "", " two.", "Three"], "one two. Three"),
        (["コンピュー", "ターを使い", "ます。", "OK", "「はい」"], "コンピューターを使います。OK「はい」"),
        (["人々", "今天", "Python", "很好"], "人々今天 Python 很好"),
        (["ที่นี่", "ดี"], "ที่นี่ดี"),
        (["안녕", "하세요"], "안녕 하세요"),
        ([], ""),
    ],
)
def test_pieces_are_joined_as_their_script_is_written(pieces, joined):
    assert join_text(pieces) == joined
