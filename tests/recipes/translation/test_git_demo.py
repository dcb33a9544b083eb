import io

from frostline.recipes.translation.data import git_messages

CATALOGUE = r"""msgid ""
msgstr "Content-Type: text/plain; charset=UTF-8\n"

#: main.c:1
msgid "the \"red\" door "
"is open"
msgstr ""
"die \"rote\" Tür ist offen"

msgid "no one has translated this"
msgstr ""

msgid "open the <door> now"
msgstr "jetzt die <Tür> öffnen"

msgid "one door is open"
msgid_plural "many doors are open"
msgstr[0] "eine Tür ist offen"
msgstr[1] "viele Türen sind offen"
"""


def test_a_downloaded_catalogue_gives_its_plain_translated_sentences():
    messages = git_messages._downloaded(io.BytesIO(CATALOGUE.encode()))
    assert list(git_messages._plain(messages)) == [('the "red" door is open', 'die "rote" Tür ist offen')]
