"""The `tercet` command. Each command imports what it needs when it runs, so that `--help` answers at once.

Commands pass their options on by name, through `context.params`: see `options.checked`.
"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option, Typer

from .failure import CommandError, PlainFailures
from .options import (
    Device,
    Dtype,
    JsonField,
    KvMemory,
    Language,
    MaxModelLen,
    Model,
    Quantize,
    Speculate,
    Truncate,
    checked,
)

app = Typer(
    cls=PlainFailures, no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"tercet {version('tercet')}")
        raise Exit


@app.callback()
def _commands(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version and exit.")] = False,
) -> None:
    """A fast inference server for decoder-only, encoder-decoder and encoder-only transformers."""


@app.command()
def serve(
    context: Context,
    models: Annotated[
        list[str] | None,
        Argument(metavar="MODEL", help="A Hub id, id@revision or a folder. NAME=MODEL renames it."),
    ] = None,
    host: Annotated[str | None, Option(metavar="ADDRESS", help="Where to listen. The default is 127.0.0.1.")] = None,
    port: Annotated[int | None, Option(help="The default is 8000.")] = None,
    api_key: Annotated[list[str] | None, Option(metavar="KEY", help="Require this key. Repeat it for more.")] = None,
    device: Device = None,
    dtype: Dtype = None,
    quantize: Quantize = None,
    speculate: Speculate = None,
    kv_memory: KvMemory = None,
    max_model_len: MaxModelLen = None,
    max_running: Annotated[int | None, Option(help="Sequences that a model runs at once.")] = None,
    max_batch_tokens: Annotated[int | None, Option(help="Tokens in one step.")] = None,
    max_queue: Annotated[int | None, Option(help="Requests that may wait. One more gets a 429.")] = None,
    chat_template: Annotated[Path | None, Option(metavar="FILE", help="Jinja, in place of the checkpoint's.")] = None,
    prefix_cache: Annotated[
        bool | None, Option("--prefix-cache/--no-prefix-cache", help="Reuse the work on prompts that start alike.")
    ] = None,
    truncate: Truncate = None,
    max_body_size: Annotated[str | None, Option(metavar="SIZE", help="A larger request gets a 413.")] = None,
    cors_origin: Annotated[
        list[str] | None, Option(metavar="URL", help="Let pages from this origin call the server. Repeat it for more.")
    ] = None,
    log_format: Annotated[str | None, Option(metavar="NAME", help="text (the default) or json.")] = None,
    log_level: Annotated[
        str | None, Option(metavar="NAME", help="debug, info (the default), warning or error.")
    ] = None,
    drain_timeout: Annotated[float | None, Option(help="Seconds that accepted work may go on after SIGTERM.")] = None,
) -> None:
    """Serve models over HTTP.

    With none named: a chat model, a translator and an embedder. Each option is also an environment variable:
    --max-queue is TERCET_MAX_QUEUE.
    """
    from ..settings import Settings

    settings = checked(Settings, context.params)

    from ..serving import run_server

    run_server(settings)


@app.command()
def generate(
    context: Context,
    model: Model,
    prompt: Annotated[str | None, Argument(metavar="PROMPT", help="The default is standard input.")] = None,
    input: Annotated[Path | None, Option(metavar="FILE", help="Answer each line of this .txt or .jsonl file.")] = None,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Write the answers to this .txt or .jsonl file.")
    ] = None,
    field: JsonField = None,
    keep_blank_lines: Annotated[
        bool, Option("--keep-blank-lines", help="In a text output, put each answer on its input's line.")
    ] = False,
    prefix: Annotated[str, Option(metavar="TEXT", help="Put this before each text, such as T5's task.")] = "",
    system: Annotated[str | None, Option(metavar="TEXT", help="A system message for a chat model.")] = None,
    raw: Annotated[bool, Option("--raw", help="Continue the text itself, with no chat template.")] = False,
    max_tokens: Annotated[int | None, Option(help="The most tokens in an answer.")] = None,
    min_tokens: Annotated[int | None, Option(help="The fewest tokens in an answer.")] = None,
    temperature: Annotated[float | None, Option(help="0 always picks the likeliest token.")] = None,
    top_p: Annotated[float | None, Option(help="Sample from the likeliest tokens that add up to this.")] = None,
    top_k: Annotated[int | None, Option(help="Sample from this many of the likeliest tokens.")] = None,
    min_p: Annotated[float | None, Option(help="Drop tokens below this share of the likeliest.")] = None,
    seed: Annotated[int | None, Option(help="Make sampling repeatable.")] = None,
    repetition_penalty: Annotated[float | None, Option(help="Above 1, makes a token's return less likely.")] = None,
    stop: Annotated[list[str] | None, Option(metavar="TEXT", help="End before this. Repeat it for more.")] = None,
    num_beams: Annotated[int | None, Option(help="Above 1, searches with that many beams.")] = None,
    length_penalty: Annotated[float | None, Option(help="Above 0, beam search favours longer answers.")] = None,
    source_lang: Language = None,
    target_lang: Language = None,
    truncate: Truncate = None,
    device: Device = None,
    dtype: Dtype = None,
    quantize: Quantize = None,
    speculate: Speculate = None,
    kv_memory: KvMemory = None,
    max_model_len: MaxModelLen = None,
) -> None:
    """Stream one answer, or answer every line of a file.

    Sampling options that are left out take the checkpoint's values, which `tercet info` shows.
    """
    from ..service.options import GenerationOptions
    from .asking import Asking
    from .generating import answer_file, answer_one
    from .running import settings_for

    settings = settings_for(model, context.params)
    asking = Asking(checked(GenerationOptions, context.params), prefix, system, raw)
    if input is None:
        if output or field or keep_blank_lines:
            raise CommandError("--output, --field and --keep-blank-lines need --input. One answer is printed.")
        answer_one(settings, asking, prompt)
    elif prompt is None:
        answer_file(settings, asking, input, output, field, keep_blank_lines)
    else:
        raise CommandError("Give a PROMPT or --input, not both. To put a text before each line, use --prefix.")


@app.command()
def embed(
    context: Context,
    model: Model,
    file: Annotated[Path, Argument(metavar="FILE", help="A .txt file with a text a line, or a .jsonl file.")],
    output: Annotated[Path, Option(metavar="OUT.npy", help="Gets one float32 row for each text.")],
    field: JsonField = None,
    pooling: Annotated[
        str | None, Option(metavar="MODE", help="cls, max, mean, mean_sqrt_len_tokens, weightedmean or lasttoken.")
    ] = None,
    normalize: Annotated[bool | None, Option("--normalize/--no-normalize", help="Scale to unit length.")] = None,
    dimensions: Annotated[int | None, Option(help="Keep this many values of each vector.")] = None,
    prompt_name: Annotated[str | None, Option(metavar="NAME", help="One of the checkpoint's prompts.")] = None,
    prompt: Annotated[str | None, Option(metavar="TEXT", help="Put this before each text.")] = None,
    truncate: Truncate = None,
    device: Device = None,
    dtype: Dtype = None,
    quantize: Quantize = None,
    max_model_len: MaxModelLen = None,
) -> None:
    """Embed every line of a file.

    Pooling, normalizing and the prompt are the checkpoint's, unless an option says otherwise.
    """
    from ..service.embedding import EmbeddingOptions
    from .embedding import embed_file
    from .running import settings_for

    embed_file(settings_for(model, context.params), checked(EmbeddingOptions, context.params), file, output, field)


@app.command()
def attention(
    context: Context,
    model: Model,
    text: Annotated[str, Argument(metavar="TEXT", help="What the model reads.")],
    output: Annotated[Path, Option(metavar="OUT.html", help="Gets the page.")],
    chat: Annotated[bool, Option("--chat", help="Make the text a user's message in the chat template.")] = False,
    target: Annotated[str | None, Option(metavar="TEXT", help="A continuation or a translation to score.")] = None,
    max_tokens: Annotated[int | None, Option(help="Without --target, generate up to this many tokens.")] = None,
    kinds: Annotated[
        str | None, Option(metavar="LIST", help="Any of encoder,decoder,cross. The default is all.")
    ] = None,
    layers: Annotated[str | None, Option(metavar="LIST", help="Such as 0,1,-1. The default is all.")] = None,
    heads: Annotated[str | None, Option(metavar="LIST", help="Such as 0,3. The default is all.")] = None,
    reduce: Annotated[str | None, Option(metavar="NAME", help="mean or max over the heads, or rollout.")] = None,
    top_k: Annotated[int | None, Option(help="Keep only this many of each row's strongest keys.")] = None,
    source_lang: Language = None,
    target_lang: Language = None,
    truncate: Truncate = None,
    device: Device = None,
    dtype: Dtype = None,
    quantize: Quantize = None,
    max_model_len: MaxModelLen = None,
) -> None:
    """Write a self-contained page that shows attention."""
    from .inspecting import write_attention_page
    from .running import settings_for

    write_attention_page(settings_for(model, context.params), context.params, output)


@app.command()
def info(model: Model) -> None:
    """Describe a model, without downloading its weights."""
    from .describing import describe

    print(describe(model))


def main() -> None:
    app(prog_name="tercet")
