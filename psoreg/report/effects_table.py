"""The table of input effects that the terminal and the page show."""

from itertools import chain, zip_longest

from psoreg.formatting import format_list, format_number
from psoreg.messages import Message, join_messages
from psoreg.report.tables import Document, TextTable

_SIGN_TEXTS = {
    "positive": "+",
    "negative": "−",
    "mixed": Message("varies"),
    "uncertain": Message("uncertain"),
    None: "",
}
_MAX_REASON_COUNT = 4
_ADVICE_BY_CAUSE = {
    "mediator": Message("For the whole effect, set data.manipulated and data.responses."),
    "feedback": Message("A step test in open loop would show the gain."),
    "integrator": Message("The table gives that rate for one unit of the input."),
}


def rank_effects(effects: Document) -> list[tuple[str, str, Document]]:
    """Return each (target, input, effect): the most important input for every target, then the next."""
    entries_by_target = [
        [(target, name, effect) for name, effect in inputs.items()] for target, inputs in effects.items()
    ]
    return [entry for entry in chain(*zip_longest(*entries_by_target)) if entry]


def build_effects_table(run: Document) -> TextTable:
    entries = rank_effects(run["effects"])
    targets = list(run["effects"])
    has_step_responses = any(effect["kind"] == "step" for *_, effect in entries)
    has_multiple_targets = len(targets) > 1
    header = [
        *[Message("Target")] * has_multiple_targets,
        Message("Input"),
        Message("Sign"),
        Message("Gain"),
        Message("Over operating points"),
        Message("Over networks"),
    ]
    rows = [
        [
            *[target] * has_multiple_targets,
            name,
            *_format_gain_cells(effect),
            *_format_time_cells(effect) * has_step_responses,
        ]
        for target, name, effect in entries
    ]
    subject = Message("the target") if has_multiple_targets else format_list(targets)
    caveats = list(dict.fromkeys(effect["caveat"] for *_, effect in entries if effect["caveat"]))
    change = Message("lasting change") if has_step_responses and not caveats else Message("change")
    notes = [
        Message(
            "A gain is the {change} of {subject} for one unit of the input; spreads hold 80%.",
            change=change,
            subject=subject,
        ),
        *caveats,
    ]
    if any(effect["real_time"] and not effect["real_time"]["unit"] for *_, effect in entries):
        notes.append(Message("Times are in the unit of the time column."))
    if collinear_inputs := list(dict.fromkeys(name for _, name, effect in entries if effect["alike"])):
        notes.append(
            Message(
                "{collinear_inputs}: collinear with other inputs, so their effects cannot be told apart.",
                collinear_inputs=format_list(collinear_inputs),
            )
        )
    if responses := list(dict.fromkeys(name for _, name, effect in entries if effect["is_response"])):
        notes.append(
            Message(
                "The other inputs' gains include what they do through {responses}.", responses=format_list(responses)
            )
        )
    diagnoses = [effect["unidentified"] for *_, effect in entries if effect["unidentified"]]
    notes += list(dict.fromkeys(diagnosis["reason"] for diagnosis in diagnoses))[:_MAX_REASON_COUNT]
    notes += [_ADVICE_BY_CAUSE[cause] for cause in dict.fromkeys(diagnosis["cause"] for diagnosis in diagnoses)]
    header += [Message("Dead time"), Message("Settling time")] * has_step_responses
    return TextTable(
        Message("What each input does"), header, rows, 2 + has_multiple_targets, note=join_messages(" ", notes)
    )


def _format_gain_cells(effect: Document) -> list[str]:
    if effect["kind"] == "labels":
        levels = sorted(zip(effect["curve"]["y"], effect["curve"]["x"], strict=True), key=lambda pair: pair[0] or 0)
        low, low_label = levels[0]
        high, high_label = levels[-1]
        return [f"{low_label[:12]} → {high_label[:12]}", "–" if low is None else format_number(high - low, 3), "", ""]
    if effect["rate"] is not None:
        return [Message("ramp"), Message("{rate} per row", rate=format_number(effect["rate"], 3)), "", ""]
    if effect["unidentified"]:
        return [Message("unknown"), "–", "", ""]
    gain_ranges = [effect[key]["gain"] if effect[key] else [None] for key in ("operating_points", "networks")]
    range_texts = [
        join_messages(" to ", dict.fromkeys(format_number(bound, 3) for bound in bounds)) for bounds in gain_ranges
    ]
    return [_SIGN_TEXTS[effect["sign"]], format_number(effect["gain"], 3), *range_texts]


def _format_duration(duration: float, unit: str) -> str:
    return Message("{size:.6g} {unit}", size=duration, unit=Message(unit)) if unit else f"{duration:.6g}"


def _format_time_cells(effect: Document) -> list[str]:
    """Format dead time and settling time. They are omitted if the response's sign is uncertain."""
    times = effect["real_time"] or {**effect, "unit": "rows"}
    return [
        "–" if times[key] is None or effect["sign"] == "uncertain" else _format_duration(times[key], times["unit"])
        for key in ("dead_time", "settling_time")
    ]
