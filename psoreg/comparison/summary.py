"""The text summary of `comparison.json`: the winner, its significance, and the suggested next step."""

from collections.abc import Iterator

from psoreg.comparison.contenders import compute_mean_and_sd
from psoreg.comparison.univariate import UNIVARIATE_LABELS
from psoreg.config.plan import Plan
from psoreg.config.search import METHODS
from psoreg.evaluation.significance import ALPHA
from psoreg.formatting import format_r2
from psoreg.report.comparison_tables import COLUMN_PREFIX, CONFIG_PREFIX, format_percent_change, get_display_name
from psoreg.report.label import Labeler
from psoreg.report.tables import Document

_RESET_OPTIONS = "--set network=null --set trainer=null --set pso=null --set split.folds=null"


def describe_method(plan: Plan, fold_count: int, repeat_count: int, label: Labeler) -> str:
    if fold_count == 1:
        split_text = label.translate("The split of `psoreg run`")
    elif plan.task.is_chronological:
        split_text = label.translate(
            "{folds} rolling-origin backtests, with the whole search inside each", folds=fold_count
        )
    else:
        split_text = label.translate(
            "{folds}-fold cross-validation, with the whole search inside each fold", folds=fold_count
        )
    repeats_text = (
        label.translate("1 repeat") if repeat_count == 1 else label.translate("{count:,} repeats", count=repeat_count)
    )
    return label.translate("{rows}, and {times}. All are scored on the same rows.", rows=split_text, times=repeats_text)


def summarize_comparison(plan: Plan, comparison: Document, label: Labeler) -> list[str]:
    if "vary" in comparison:
        return list(_describe_variants(comparison, label))
    against = comparison["against"]
    always_described = [
        "plain",
        "random-search",
        "ridge",
        *(name for name in against if name.startswith(CONFIG_PREFIX)),
    ]
    described_names = [name for name in against if name in always_described or against[name]["verdict"] == "pso-hurts"]
    sentences = [
        _describe_winner(comparison, label),
        *(describe_difference(plan, comparison, name, label) for name in described_names),
    ]
    for verdict, phrase in (
        ("pso-helps", "PSO also does better than {names}."),
        ("no-clear-gain", "After Holm's correction, PSO does not differ clearly from {names}."),
    ):
        if names := [name for name in against if name not in described_names and against[name]["verdict"] == verdict]:
            display_names = label.translate(", ").join(get_display_name(comparison, name, label) for name in names)
            sentences.append(label.translate(phrase, names=display_names))
    return [*sentences, *_generate_remarks(plan, comparison, label), _suggest_next_step(plan, comparison, label)]


def describe_difference(plan: Plan, comparison: Document, name: str, label: Labeler) -> str:
    """Describe PSO's result against one contender."""
    test_result = comparison["against"][name]
    control = "random restarts" if plan.optimize == "weights" else "random search"
    descriptions = {"plain": "the plain network", "random-search": control, "ridge": "ridge regression"}
    rival = label.translate(descriptions[name]) if name in descriptions else get_display_name(comparison, name, label)
    change = test_result["pooled_rmse_change"]
    low, high = test_result["pooled_rmse_interval"]
    opening = {
        "pso-helps": label.translate("PSO does better than {rival}", rival=rival),
        "pso-hurts": label.translate("PSO does worse than {rival}", rival=rival),
        "no-clear-gain": label.translate("PSO shows no clear gain over {rival}", rival=rival),
    }[test_result["verdict"]]
    if change == low == high == 0:
        return label.translate("{opening}: they score the same on every row.", opening=opening)
    if test_result["verdict"] == "no-clear-gain" and change > 0:
        opening = label.translate("{opening}, and had the higher error", opening=opening)
    test = label.translate("too few rows for a test")
    if high is not None:
        p = "p < 0.001" if test_result["p_holm"] < 0.001 else f"p = {test_result['p_holm']:.3f}"
        test = label.translate(
            "95% interval {low} to {high}, corrected {p}",
            low=format_percent_change(low),
            high=format_percent_change(high),
            p=p,
        )
    fields = {"change": format_percent_change(change), "test": test, "gain": test_result["r2_gain"]}
    text = label.translate("{opening}: RMSE {change} ({test}), R² {gain:+.2g}.", opening=opening, **fields)
    if test_result["verdict"] == "no-clear-gain" and test_result["p_value"] < ALPHA:
        text += label.translate(" Tested alone, the difference would count as clear.")
    return text


def _describe_winner(comparison: Document, label: Labeler) -> str:
    first, second = comparison["ranking"][:2]
    opponent = second if first == "pso" else "pso"
    is_significant = comparison["against"][second if first == "pso" else first]["verdict"] != "no-clear-gain"
    names = {key: get_display_name(comparison, name, label) for key, name in (("first", first), ("other", opponent))}
    rank = comparison["ranking"].index(opponent) + 1
    contender_count = len(comparison["ranking"])
    text = label.translate(
        "{first} has the lowest test error of the {count} contenders, and {other} is number {place}.",
        **names,
        place=rank,
        count=contender_count,
    )
    return text + (
        label.translate(" The lead is significant.") if is_significant else label.translate(" That lead may be chance.")
    )


def describe_skip_reason(name: str, skip_reason: Document, label: Labeler) -> str:
    if skip_reason["reason"] == "free-run":
        return label.translate(
            "{name} is skipped: it cannot run on its own predictions, as window.free_run asks.", name=name
        )
    return label.translate(
        "{name} is skipped: it cannot cope with this size (samples: {samples:,}, inputs: {inputs:,}, outputs: "
        "{outputs:,}). To let it take part, lower trainer.max_rows, which holds for the networks too.",
        name=name,
        **skip_reason,
    )


def _generate_remarks(plan: Plan, comparison: Document, label: Labeler) -> Iterator[str]:
    yield from (describe_skip_reason(name, skip_reason, label) for name, skip_reason in comparison["skipped"].items())
    for name, column in comparison["columns"].items():
        if column["is_input"]:
            yield label.translate(
                "{name} is also an input of the models, since the config lists it.", name=label.get_full_name(name)
            )
        if count := column["empty_rows"]:
            yield label.translate(
                "{name} is empty in {count:,} test rows, on which no contender is scored.",
                name=label.get_full_name(name),
                count=count,
            )
    if plan.optimize == "weights" and comparison["against"]["plain"]["r2_gain"] < 0:
        yield label.translate(
            "The swarm's weights were no better a start than random ones. Large weights overfit sooner, so a lower "
            "pso.weights.bound or some trainer.weight_decay may help."
        )
    if plan.patience not in ("auto", 0) and comparison["against"]["plain"]["r2_gain"] < 0:
        yield label.translate(
            "The plain network trained for all its epochs, while trainer.patience: {patience} may have stopped PSO's "
            "networks early. Compare again with --set trainer.patience=auto.",
            patience=plan.patience,
        )
    if plan.optimize == "none":
        yield label.translate("With pso.optimize: none, nothing was searched.")
    elif comparison["folds"] == comparison["repeats"] == 1:
        yield label.translate("One split and one seed compare two trained models, not two methods: add --repeats 5.")


def _suggest_next_step(plan: Plan, comparison: Document, label: Labeler) -> str:
    winner = comparison["winner"]
    against = comparison["against"]
    name = get_display_name(comparison, winner, label)
    if winner == "pso" and all(test_result["verdict"] == "pso-helps" for test_result in against.values()):
        return label.translate("Next: train the model to keep with `psoreg run`, and report this table with its tests.")
    if winner == "pso":
        return label.translate(
            "Next: claim only the significant gains. More rows, or more --folds, make the tests sharper."
        )
    if winner.startswith(COLUMN_PREFIX):
        return label.translate(
            "Next: keep {name}, or list it in data.inputs so that a network can correct it.", name=name
        )
    if winner.startswith(CONFIG_PREFIX) and against[winner]["verdict"] == "pso-hurts":
        return label.translate("Next: train {name} with `psoreg run`, and confirm it on new rows.", name=name)
    if winner in ("mean", "persistence", "seasonal"):
        return label.translate("Next: no model beats a naive guess, so look for inputs that say more about the target.")
    if not winner.startswith(CONFIG_PREFIX) and (plan.optimize in ("weights", "none") or plan.ensemble_size == 1):
        return label.translate(
            "Next: let the swarm choose the size and the weight decay, and average several networks. "
            "To see what that gains, compare again with: {options}",
            options=f"{_RESET_OPTIONS} --set network.type={plan.task.network}",
        )
    if winner in ("ridge", "pls", "plain", *UNIVARIATE_LABELS):
        return label.translate(
            "Next: {name} is simpler and does as well here, so use it, or collect more rows.", name=name
        )
    if against[winner]["verdict"] == "no-clear-gain":
        return label.translate(
            "Next: report that {name} and PSO could not be told apart, or try with more --repeats and --folds.",
            name=name,
        )
    if winner in METHODS:
        return label.translate("Next: set pso.method to {method}, and confirm it on new rows.", method=winner)
    return label.translate(
        "Next: report {name} as the best here, or search longer with --set pso.iterations={iterations}.",
        name=name,
        iterations=3 * plan.iteration_count + 2,
    )


def _describe_variants(comparison: Document, label: Labeler) -> Iterator[str]:
    def format_with_r2(name: str) -> str:
        results = comparison["contenders"][name]["results"]
        r2, _ = compute_mean_and_sd(scores["r2"] for result in results for scores in result["validation"].values())
        return name if r2 is None else label.translate("{name}, with R² {r2}", name=name, r2=format_r2(r2))

    first_scores, *other_scores = (contender["scores"] for contender in comparison["contenders"].values())
    if all(scores == first_scores for scores in other_scores):
        yield label.translate(
            "All values give the same scores, so {key} has no effect here.", key=comparison["vary"]["key"]
        )
        return
    best, second = map(format_with_r2, comparison["vary"]["ranking"][:2])
    yield label.translate("Best on the validation rows is {best}. Next is {second}.", best=best, second=second)
    if comparison["repeats"] == 1:
        yield label.translate("With one repeat, a small lead may be luck: add --repeats 3.")
    elif comparison["vary"]["p_value"] >= ALPHA:
        yield label.translate("That lead is within what the seed alone can cause.")
