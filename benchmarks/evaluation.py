"""The time and memory of `iclab evaluate`, as the number of test prompts grows."""

from measure import print_table, run_command


def main():
    rows = []
    for predictor in ("one-step", "bayes-ridge"):
        line = f"evaluate --predictor {predictor} --kernel exponential:5 --test-prompts"
        (seconds, peak), (longer, higher) = (run_command(f"{line} {count}") for count in (25_000, 250_000))
        growth = f"{longer / seconds:.1f}× the time, {higher / peak:.2f}× the memory"
        rows.append([predictor, f"{seconds:.1f} s", f"{peak:.2f} GB", growth])
    print_table("Evaluation", ["25,000 prompts", "Time", "Memory", "Ten times as many"], rows)


if __name__ == "__main__":
    main()
