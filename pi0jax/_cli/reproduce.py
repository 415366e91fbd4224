"""pi0jax reproduce"""

from pathlib import Path
from typing import Annotated

from pi0jax._cli import options
from pi0jax._cli.console import progress, remark
from pi0jax._cli.sweep import Folder
lazy from pi0jax import plot, simulate


def command(
    output: Folder = "nguyen-matias",
    replicates: Annotated[int, options.option("--replicates", "The paper has 100.")] = 100,
    seed: Annotated[int, options.option("--seed", "Of the random draws.")] = 0,
) -> None:
    """Repeat the simulation study of Nguyen and Matias, with its Figures 1 to 4."""
    figures = [plot.new_figure() for _ in range(4)]  # a missing Matplotlib shows before the work
    with progress("study") as advance:
        result = simulate.reproduce(
            replicates=replicates, seed=seed, output=output, progress=advance
        )
    for number, figure in enumerate(figures, start=1):
        plot.paper_figure(number, result, figure=figure)
        plot.save(figure, Path(output) / f"figure{number}.png")
    remark(f"figures and results.csv are in {output}")
