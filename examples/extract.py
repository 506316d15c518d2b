"""Turn Hugging Face models and a file of sentences into a zoo, through `repsim-extract`.

    pip install '.[extract]'
    python examples/extract.py sentences.txt distilbert/distilgpt2 google-bert/bert-base-uncased --out zoo

Each model becomes one file, with every hidden state averaged over the sentence's tokens. For a causal language
model, that mean leaves out the first token.
"""

import argparse

from repsim_rs._extraction.command import main as extract


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sentences", help="UTF-8 text, one sentence a line")
    parser.add_argument("models", nargs="+", help="names on the Hugging Face hub, or folders")
    parser.add_argument("--out", required=True, help="the zoo's folder")
    parser.add_argument("--batch-size", default="32")
    parser.add_argument("--device", default="auto")
    own = parser.parse_args()
    flags = {"text": own.sentences, "out": own.out, "batch-size": own.batch_size, "device": own.device}
    extract([*(f"--{name}={value}" for name, value in flags.items()), "--", *own.models])


if __name__ == "__main__":
    main()
