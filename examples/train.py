"""Fits a small classifier to made-up points, with nothing but Python. It stops cleanly on SIGTERM."""

import argparse
import math
import os
import random
import signal
import sys
import time

Point = tuple[list[float], int]


def make_points(count: int) -> list[Point]:
    """Points in a square, labelled by whether they lie inside a circle."""
    pairs = [(random.uniform(-1, 1), random.uniform(-1, 1)) for _ in range(count)]
    return [([1, x, y, x * x, y * y], int(x * x + y * y < 0.6)) for x, y in pairs]


def predict(weights: list[float], features: list[float]) -> float:
    score = sum(weight * feature for weight, feature in zip(weights, features, strict=True))
    return min(1 - 1e-9, max(1e-9, 0.5 + 0.5 * math.tanh(score / 2)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--rate", type=float, default=0.02)
    parser.add_argument("--pause", type=float, default=0.5, help="seconds between epochs, to make it watchable")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Asked to stop."))

    random.seed(0)
    training = make_points(500)
    held_out = make_points(200)
    weights = [0.0] * 5
    print(f"Attempt {os.environ.get('TURNWELL_ATTEMPT', 1)}: training on {len(training)} points.")
    for epoch in range(1, options.epochs + 1):
        loss = 0.0
        for features, label in training:
            guess = predict(weights, features)
            loss -= math.log(guess if label else 1 - guess) / len(training)
            weights = [w + options.rate * (label - guess) * x for w, x in zip(weights, features, strict=True)]
        accuracy = sum(round(predict(weights, features)) == label for features, label in held_out) / len(held_out)
        print(f"epoch {epoch:3}/{options.epochs}  loss {loss:.4f}  held-out accuracy {accuracy:.1%}")
        time.sleep(options.pause)
    print("Done.")


if __name__ == "__main__":
    main()
