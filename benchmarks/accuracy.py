"""How true the corrected latency is, and how well --overhead keeps its word."""

from benchmarks.harness import C2SYS, Bench, print_ratio, ratios_of


def run(bench: Bench) -> None:
    load = ["./load", 300, 20, 0, 1000]

    def median(key: str) -> float:
        histogram = bench.function("--engine", "ptrace", "target", "--", *load)[key]
        return histogram["p50"] / 1000 if histogram else float("nan")

    rounds = bench.compare(
        "A call of 1 ms with 20 syscalls, us",
        {
            "untraced": lambda: bench.round_time(load),
            "measured p50": lambda: median("latency_ns"),
            "corrected p50": lambda: median("corrected_latency_ns"),
        },
    )
    print_ratio("the correction is {} the truth", ratios_of(rounds, "corrected p50", "untraced"), "1.1x")
    _overhead(bench)


def _overhead(bench: Bench) -> None:
    arguments = ["--overhead", 5, "target", "--", "./load", 600_000, 7, 0]
    rounds = bench.compare(
        "--overhead 5",
        {
            "untraced, us per round": lambda: bench.round_time(arguments[4:]),
            "c2sys, us per round": lambda: bench.round_time([*C2SYS, *arguments]),
            "calls seen": lambda: bench.function(*arguments)["calls"],
        },
    )
    ratios = ratios_of(rounds, "c2sys, us per round", "untraced, us per round")
    print_ratio("it takes {} the untraced time", ratios, "1.1x, with 50 calls or more")
