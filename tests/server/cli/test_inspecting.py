from pathlib import Path

from tercet.server.cli import inspecting
from tests.tiny import tiny_checkpoint


def test_the_page_is_the_viewer_on_the_chosen_maps(tercet, monkeypatch):
    replies, viewer_page = [], inspecting.viewer_page
    monkeypatch.setattr(inspecting, "viewer_page", lambda reply: replies.append(reply) or viewer_page(reply))
    options = ["--target", "w8 w9", "--kinds", "cross", "--layers", "-1", "--heads", "2, 0"]
    assert tercet("attention", tiny_checkpoint("t5"), "w5 w6 w7", "--output", "page.html", *options).exit_code == 0
    (reply,) = replies
    assert [(kind, maps.layers, maps.heads) for kind, maps in reply.attention.items()] == [("cross", [1], [2, 0])]
    assert [token.id for token in reply.output_tokens[:2]] == [8, 9]
    assert Path("page.html").read_text(encoding="utf-8") == viewer_page(reply)


def test_a_refusal_names_the_option_and_not_the_requests_field(refusal):
    assert "--layers" in refusal("attention", tiny_checkpoint("bert"), "w5", "--output", "page.html", "--layers", 9)
