"""The Chinese texts of a backtest's figures and page, and of a comparison with a rival config."""

BACKTEST_CHINESE = {
    "Origin": "预测起点",
    "Step ahead": "预测步数",
    "Period": "时段",
    "Series": "序列",
    "File": "文件",
    "Coverage": "覆盖率",
    "Pinball loss": "分位数损失",
    "Winkler score": "Winkler 得分",
    "Series, from best to worst": "序列（由好到差排序）",
    "Relative {metric}": "相对 {metric}",
    "Change in {metric}": "{metric} 变化",
    "{target}, by {kind}": "{target}：各{kind}的误差",
    "{origins:,} origins from {start} to {end}, with a stride of {stride:,}.": (
        "从 {start} 到 {end} 共 {origins:,} 个预测起点，间隔 {stride:,} 行。"
    ),
    "One origin, at {start}.": "只有一个预测起点：{start}。",
    "The model is trained once, on all earlier rows.": "模型用此前的全部数据训练一次。",
    "The model is trained {count:,} times, on all earlier rows.": "模型共训练 {count:,} 次，每次使用此前的全部数据。",
    "{target}: {metric} {error}, against {baseline_error} for the best baseline, {baseline} ({change}).": (
        "{target}：{metric} 为 {error}，最好的基准（{baseline}）为 {baseline_error}（{change}）。"
    ),
    "The {level:g}% interval holds {coverage:.0%} of the values.": "{level:g}% 预测区间的覆盖率为 {coverage:.0%}。",
    "Forecasts that could not be made, and are not scored: {count:,}. The notes in predictions.csv say why.": (
        "有 {count:,} 次预测无法完成，未计入误差，原因见 predictions.csv 的 note 列。"
    ),
    "MASE is the MAE over that of the naive forecast with period {period:,} before the first origin.": (
        "MASE 是 MAE 与周期为 {period:,} 的朴素预测在首个起点之前的 MAE 之比。"
    ),
    "{shown} of {count:,}, evenly spaced; backtest.json has all.": (
        "从 {count:,} 项中等间隔列出 {shown} 项，完整结果见 backtest.json。"
    ),
    "The {shown} of {count:,} that do worst against the baseline; backtest.json has all.": (
        "列出 {count:,} 项中相对基准最差的 {shown} 项，完整结果见 backtest.json。"
    ),
    "Metrics beside baselines": "模型与基准的评价指标",
    "Next: train {name} with `psoreg run`, and confirm it on new rows.": (
        "下一步：用 `psoreg run` 训练 {name}，并在新数据上确认。"
    ),
    "Plots": "图表",
    "Findings": "诊断结果",
    "Errors by step, period and series": "各预测步数、时段和序列的误差",
    "The newest forecasts, each made from the rows that were known at its origin.": (
        "最近的预测，每次只使用其起点时已知的数据。"
    ),
    "The error at each step of a forecast.": "各预测步数的误差。",
    "The error of the forecasts whose origin lies in each period.": "起点位于各时段内的预测的误差。",
    "The error of each series.": "各序列的误差。",
    "The findings, and the facts about the data below, describe the rows of the last fit.": (
        "诊断结果和下面的数据说明针对最后一次训练所用的数据。"
    ),
}
