"""The Chinese texts of the headings, captions and tables of the HTML pages."""

PAGE_CHINESE = {
    "; ": "；",
    "{count:,} more": "其余 {count:,} 项",
    "Inputs": "输入变量",
    " or ": "或",
    " and ": "，",
    "{target} integrates: it has no steady state, and the inputs set its rate of change.": (
        "{target} 具有积分特性：没有稳态，输入决定的是它的变化率。"
    ),
    "{followers} follow{s} {name}, so a gain with the other inputs held would mislead.": (
        "{followers} 随 {name} 变化，固定其他输入求得的增益会造成误导。"
    ),
    "{name} reacts to {target}, as under a controller.": "{name} 随 {target} 作出响应，类似闭环控制。",
    "{name} moves in the same row as {target}, as under a controller.": (
        "{name} 与 {target} 在同一行内同步变化，类似闭环控制。"
    ),
    "This forecast follows the recent level, so a gain is the change at its last step, and need not last.": (
        "该预测跟随近期水平，所以增益是最后一个预测步的变化量，未必持续。"
    ),
    "A forecast {horizon} rows ahead cannot show a quicker response, and may understate the gains.": (
        "提前 {horizon} 行的预测无法反映更快的响应，可能低估增益。"
    ),
    "Run on its own predictions the model does not come to rest, so it has no gains.": (
        "模型用自身的预测值递推时达不到稳态，因此没有增益。"
    ),
    " ": "",
    "The R² lost when one column is shuffled among {count:,} {part} rows, a whole window at a time.": (
        "在{part}的 {count:,} 个样本间随机置换某一列后 R² 的下降量，每次置换整个窗口。"
    ),
    "The R² lost when one column is shuffled among {count:,} {part} rows.": (
        "在{part}的 {count:,} 个样本间随机置换某一列后 R² 的下降量。"
    ),
    "The final model has also trained on these rows.": "这些样本也参与了最终模型的训练。",
    "Only the {max_count} of {count:,} columns that correlate most with the predictions were tried.": (
        "{count:,} 列中只计算了与预测值相关性最强的 {max_count} 列。"
    ),
    "{leading} and {last}": "{leading}和{last}",
    "Two-sided test: {test_names}. The verdict follows p after Holm's correction for {count} tests; the interval "
    "is not corrected. Percentages say how PSO differs from the contender.": (
        "双侧检验：{test_names}。结论依据对 {count} 次检验作 Holm 校正后的 p 值，置信区间未作校正。"
        "百分数表示 PSO 相对于该模型的变化。"
    ),
    "Shuffled test rows have their neighbours in the training rows. Report the chronological R².": (
        "随机划分时，测试样本的相邻行在训练集中。请报告按时间划分的 R²。"
    ),
    "Mean ± SD over folds and repeats.": "各折、各次重复的均值 ± 标准差。",
    "Best first, by the validation rows alone.": "仅按验证集上的表现由好到差排序。",
    "Best first, by the pooled test error.": "按合并的测试误差由好到差排序。",
    "Trainings": "训练次数",
    "Against": "对比模型",
    "95% interval": "95% 置信区间",
    "R² gain": "R² 提升",
    "SD of RMSE": "RMSE 标准差",
    "Chronological R²": "按时间划分的 R²",
    "Shuffled R²": "随机划分的 R²",
    "Optimism": "乐观偏差",
    " to ": "～",
    "{wins} of {pairs}": "{wins}/{pairs}",
    "Did PSO help?": "PSO 是否有效",
    "Optimism of a shuffled split": "随机划分造成的乐观偏差",
    "varies": "随工况变化",
    "uncertain": "不确定",
    "For the whole effect, set data.manipulated and data.responses.": (
        "如需总效应，请设置 data.manipulated 和 data.responses。"
    ),
    "A step test in open loop would show the gain.": "开环阶跃试验可以测出增益。",
    "The table gives that rate for one unit of the input.": "表中给出输入变化一个单位时的变化率。",
    "Input": "输入变量",
    "Sign": "方向",
    "Gain": "增益",
    "Over operating points": "各工况点的范围",
    "Over networks": "各网络的范围",
    "the target": "输出变量",
    "lasting change": "稳态变化量",
    "change": "变化量",
    "A gain is the {change} of {subject} for one unit of the input; spreads hold 80%.": (
        "增益是输入变化一个单位时 {subject} 的{change}；范围包含 80% 的取值。"
    ),
    "What each input does": "各输入变量的影响",
    "{size:.6g} {unit}": "{size:.6g} {unit}",
    "Times are in the unit of the time column.": "时间的单位与时间列相同。",
    "{collinear_inputs}: collinear with other inputs, so their effects cannot be told apart.": (
        "{collinear_inputs}：与其他输入共线，无法区分各自的影响。"
    ),
    "The other inputs' gains include what they do through {responses}.": (
        "其他输入的增益包含它们通过 {responses} 产生的间接影响。"
    ),
    "Dead time": "纯滞后时间",
    "Settling time": "调节时间",
    "ramp": "斜坡",
    "{rate} per row": "每行 {rate}",
    "unknown": "未知",
    "Run": "运行目录",
    "Rows scored": "评价的数据",
    "The model shows no clear decline.": "模型性能没有明显下降。",
    "The model has clearly declined.": "模型性能已明显下降。",
    "It cannot be told yet whether the model is still good.": "目前还无法判断模型是否仍然可靠。",
    "Training mean": "训练集均值",
    "Newest mean": "最新均值",
    "Shift in SDs": "偏移（标准差倍数）",
    "Out of range": "超出范围",
    "Drifted": "是否漂移",
    "The {count} that moved most; --json has all.": "只列出变化最大的 {count} 个，完整结果见 --json。",
    "Values": "样本数",
    "Expected": "预期",
    "Since training": "训练以来",
    "Errors of {name}": "{name} 的误差",
    "The inputs' newest values": "输入变量的最新数据",
    "Cost": "计算量",
    "Data SHA-256": "数据的 SHA-256",
    "Versions": "软件版本",
    "The plots show {count} of the {target_count} targets.": "图中只显示 {target_count} 个输出变量中的 {count} 个。",
    "Iteration": "迭代次数",
    "Fitness": "适应度",
    "Best fitness by iteration": "历次最优解",
    "Fitness is the geometric mean of the folds' validation MSEs, for the scaled targets.": (
        "适应度是各折验证集 MSE 的几何平均，按归一化后的输出计算。"
    ),
    "Fitness is the square of the mean of the folds' validation RMSEs, for the scaled targets.": (
        "适应度是各折验证集 RMSE 均值的平方，按归一化后的输出计算。"
    ),
    "The best few are then trained to the end and ranked again, so another may come first.": (
        "最好的几个候选解随后会训练到结束并重新排序，因此最终胜出的可能是另一个。"
    ),
    "{count:,} Elman network{s}": "{count:,} 个 Elman 网络",
    "{count:,} BP network{s}": "{count:,} 个 BP 网络",
    "{networks}{correction}.": "{networks}{correction}。",
    "The baselines are {baselines}.": "基准包括{baselines}。",
    "{count:,} training{s}": "{count:,} 次训练",
    "{count:,} epoch{s}": "{count:,} 轮",
    "The first {max_row_count} of {count:,}; metrics.json has all.": (
        "只列出 {count:,} 项中的前 {max_row_count} 项，完整结果见 metrics.json。"
    ),
    "Permutation importance": "置换重要性",
    ", corrected as measurements arrive (window.adapt)": "，并随新到的实测值在线校正（window.adapt）",
    ", and a direct network with an ensemble weight of {weights} (window.direct)": (
        "，另有一个集成权重为 {weights} 的直接多步预测网络（window.direct）"
    ),
    "Ridge regression alone{correction}: no network did better on the validation rows.": (
        "只采用岭回归{correction}：没有网络在验证集上做得更好。"
    ),
    "{networks} for {bands} wavelet bands": "{networks}（用于 {bands} 个小波频带）",
    "{networks} and a linear path": "{networks}加一条线性通路",
    "{networks}{correction}. The best candidate has {settings}.": "{networks}{correction}。最优候选解为 {settings}。",
    "the training rows' mean": "训练集均值",
    "persistence (the newest value that the model may use)": "持续性模型（取模型可用的最新值）",
    "seasonal (the newest seasonal period, repeated)": "季节性朴素模型（重复最近一个季节周期）",
    "ridge regression on the same inputs": "使用相同输入的岭回归",
    "The baselines are {baselines}, which arriving measurements may correct too.": (
        "基准包括{baselines}，后者同样可随新到的实测值校正。"
    ),
    "{trainings} and {epochs} in {seconds:,.1f} s.": "{trainings}，共 {epochs}，耗时 {seconds:,.1f} 秒。",
    "{trainings} and {epochs}.": "{trainings}，共 {epochs}。",
    ", and holds {coverage:.0%} of the test values": "，在测试集上的覆盖率为 {coverage:.0%}",
    "The {level:g}% interval is {width_range} on average{coverage_note}.": (
        "{level:g}% 预测区间平均为 {width_range}{coverage_note}。"
    ),
    "MAPE leaves out zero targets: {mape_left_out:,} in the {part} rows.": (
        "MAPE 不计真实值为零的样本，{part}中有 {mape_left_out:,} 个。"
    ),
    "{name} (past)": "{name}（历史值）",
    "{target}, {part} rows by {kind}": "{target}：{part}上各{kind}的误差",
    "R² lost, {target}": "R² 下降量（{target}）",
    "R² lost": "R² 下降量",
    "{metric}, {baseline}": "{metric}（{baseline}）",
    "Warning": "警告",
    "Info": "提示",
    "None.": "无。",
    "The model {task}.": "该模型{task}。",
    "Data and method": "数据与方法",
    "Rows are counted for the last fold.": "行数按最后一折统计。",
    "Before you rely on this, read the findings.": "采用此结论之前，请先阅读诊断结果。",
    "Scores": "评价指标",
    "The plain network is trained once, with no search. Random search has PSO's budget and ensembling, so only "
    "the difference from it is the swarm's own doing. Ridge and the rival models get the networks' scaling, "
    "feedback and correction by arriving measurements.": (
        "未优化的网络只训练一次，不作寻优。随机搜索与 PSO 的计算预算和集成方式相同，"
        "因此只有相对于它的差异才来自粒子群本身。岭回归和其他对比模型采用与网络相同的缩放、反馈和在线校正。"
    ),
    "Lower is better.": "越低越好。",
    "The errors on all test rows, in the first repeat.": "第一次重复中全部测试样本的误差。",
    "Taylor diagram of the same rows: nearer the star is better. It does not show a constant bias.": (
        "相同样本的泰勒图：离星号越近越好。该图不反映恒定的偏差。"
    ),
    "Predictions for the last test rows.": "各模型对最后一段测试样本的预测。",
    "Errors on the same rows.": "相同样本上的误差。",
    "The best fitness so far, as a mean over folds and repeats. No test row took part, and a lower fitness need "
    "not mean a lower test error.": (
        "历史最优适应度在各折、各次重复上的均值。测试样本没有参与寻优，适应度更低也未必意味着测试误差更小。"
    ),
    "The final training of the leading contenders' best network, in the first fold. The plain network has "
    "validation rows of its own.": (
        "排名靠前的模型中，各自最优网络在第 1 折的最终训练过程。未优化的网络使用单独的验证集。"
    ),
    "Each measured value beside its forecast.": "各实测值及其预测值。",
    "The error of the newest 50 measured values, as it stood at each time. Bias is predicted minus measured.": (
        "各时刻最近 50 个实测值的误差。偏差为预测值减实测值。"
    ),
    "The inputs that have moved most since training.": "训练以来变化最大的输入变量。",
    "Missed require: {reason}": "未达到 require 的要求：{reason}",
    "Held back: {reason}": "暂不启用：{reason}",
    "Before you rely on this model, read the advice.": "使用此模型之前，请先阅读建议。",
    "Before you rely on this model, read all {count} warnings.": "使用此模型之前，请先阅读全部 {count} 条警告。",
    "No check raised a warning.": "各项检查均未发出警告。",
    "Figures are in the data's units. Validation rows are predicted by networks that never trained on them.": (
        "指标采用数据的原始单位。验证样本由未用它们训练过的网络预测。"
    ),
    "The newest forecast that the data allows, after the rows that led up to it.": (
        "现有数据所能给出的最新预测，以及此前的历史数据。"
    ),
    "Measured and predicted values on the {part} rows.": "{part}上的真实值与预测值。",
    "The fit on the training rows. It says nothing of new data, but a far closer fit here than above means "
    "overfitting.": ("训练集上的拟合情况。它不能说明模型在新数据上的表现，但如果远好于上图，则说明存在过拟合。"),
    "A perfect model would put every point on the diagonal.": "理想模型的所有点都落在对角线上。",
    "Errors are predicted minus measured. They should show no pattern.": "误差为预测值减真实值，不应呈现任何规律。",
    "Inputs that carry the same information cover for each other, so a short bar does not prove an input useless.": (
        "信息相同的输入可以相互替代，因此条形较短并不能证明该输入无用。"
    ),
    "The most important inputs. For a series, the model's response to a step of one unit; for a table, the "
    "target against the input, with each row moved only a little. They show what the model has learnt, which "
    "need not be cause and effect.": (
        "最重要的输入变量。对于时间序列，图中是模型的单位阶跃响应；对于表格数据，是输出随输入的变化，"
        "每个样本只作小幅扰动。这些是模型学到的关系，未必是因果关系。"
    ),
    "The search": "寻优过程",
    "Each candidate's fitness with the best so far, and the final training. No test row took part.": (
        "各候选解的适应度、历史最优值以及最终训练过程。测试样本没有参与。"
    ),
    "The swarm's path through the settings: a line for each candidate, darker in later iterations.": (
        "粒子群在超参数空间中的轨迹：每条线是一个候选解，迭代越靠后颜色越深。"
    ),
    "Train {metric}": "训练集 {metric}",
    "Validation {metric}": "验证集 {metric}",
    "Test {metric}": "测试集 {metric}",
    "week of {start:%Y-%m-%d}": "{start:%Y-%m-%d} 起的一周",
    "from {start:%Y-%m}": "{start:%Y-%m} 起",
    "model": "模型",
    "mean": "均值基准",
    "persistence": "持续性模型",
    "seasonal": "季节性朴素模型",
    "ridge": "岭回归",
    "Step": "预测步",
    "Group": "分组",
    "AR(1)": "AR(1) 校正",
    "seed noise": "随机种子噪声",
}
