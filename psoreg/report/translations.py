"""The catalogue of translations for figures, workbooks and pages, in the terms that Chinese papers use.

A key is the template of a `Message`. A phrase that is absent, such as RMSE or PSO-BP, is the same in both languages.
"""

from psoreg.report.backtest_translations import BACKTEST_CHINESE
from psoreg.report.data_translations import DATA_CHINESE
from psoreg.report.finding_translations import FINDING_CHINESE
from psoreg.report.input_translations import INPUT_CHINESE
from psoreg.report.page_translations import PAGE_CHINESE

CHINESE = {
    **BACKTEST_CHINESE,
    **DATA_CHINESE,
    **FINDING_CHINESE,
    **PAGE_CHINESE,
    **INPUT_CHINESE,
    # Axes and legends
    "Measured": "真实值",
    "Predicted": "预测值",
    "Predicted − measured": "误差（预测值 − 真实值）",
    "{level:g}% interval": "{level:g}% 预测区间",
    "Forecast": "预测值",
    "Interval": "预测区间",
    "Time": "时间",
    "Data row": "数据行号",
    "Sample": "样本序号",
    "training rows": "训练集",
    "validation rows": "验证集",
    "test rows": "测试集",
    "{x} ({rows})": "{x}（{rows}）",
    "{x} (the last {count} of the {rows})": "{x}（{rows}最后 {count} 个样本）",
    "n = {count:,} ({rows})": "n = {count:,}（{rows}）",
    "{name}, step {step}": "{name}，第 {step} 步",
    "Count": "频数",
    "Measured share of ones": "实际正例比例",
    "Predicted probability, in bins": "预测概率（分箱）",
    "R² lost when the column is shuffled": "置换重要性（R² 下降量）",
    ", mean over targets": "，各输出的均值",
    " (past)": "（历史值）",
    "Accuracy": "准确率",
    "Log loss": "对数损失",
    "Bias": "偏差",
    "Bias (predicted − measured)": "偏差（预测值 − 真实值）",
    "Training range": "训练数据范围",
    "Expected RMSE": "预期 RMSE",
    # Effects of the inputs
    "No effects of inputs to show": "没有可显示的输入影响",
    "80% of operating points": "80% 的工况点",
    "80% of networks": "80% 的网络",
    "Model": "模型",
    "rows": "采样点",
    "months": "月",
    "business days": "工作日",
    "Time after the step ({unit})": "阶跃后时间（{unit}）",
    "Time after the step": "阶跃后时间",
    "(too like other inputs)": "（与其他输入共线）",
    "(sign uncertain)": "（方向不确定）",
    "(no steady state)": "（无稳态）",
    "(gain not identified)": "（增益不可辨识）",
    "Pareto front": "帕累托前沿",
    "Compromise": "折中解",
    "Present": "当前值",
    "Typical": "典型值",
    # The search and the training
    "Search over settings": "超参数寻优",
    "Search over weights": "权值与阈值寻优",
    "Fitness (scaled MSE)": "适应度（归一化 MSE）",
    "Fitness (scaled training error)": "适应度（归一化训练误差）",
    "Candidates evaluated": "适应度评价次数",
    "Candidate": "候选解",
    "Abandoned early": "提前淘汰",
    "Best so far": "历史最优",
    "Best of the search": "最优解",
    "Final training, first fold": "最终训练（第 1 折）",
    "Training": "训练集",
    "Training, with weight decay": "训练集（含权重衰减项）",
    "Training, with any weight decay": "训练集（如有权重衰减则计入）",
    "Validation": "验证集",
    "Epoch": "训练轮数",
    "Scaled MSE": "归一化 MSE",
    "Scaled MAE²": "归一化 MAE²",
    "Fitness (scaled MAE²)": "适应度（归一化 MAE²）",
    # Settings
    "window": "窗口长度",
    "horizon": "预测时域",
    "hidden": "隐含层节点数",
    "hidden2": "第二隐含层节点数",
    "activation": "激活函数",
    "encoding": "输入编码",
    "linear_path": "线性通路",
    "algorithm": "训练算法",
    "learning_rate": "学习率",
    "weight_decay": "权重衰减",
    "ensemble": "集成数量",
    "method": "优化算法",
    "swarm": "种群规模",
    "iterations": "迭代次数",
    "epochs": "训练轮数",
    "normalize": "归一化方法",
    "from_newest": "预测增量",
    "cost": "惩罚系数 C",
    "gamma": "核参数 γ × 输入维数",
    "epsilon": "不敏感系数 ε",
    "inputs": "特征采样比例",
    "leaf": "叶节点最小样本数",
    "leaves": "叶节点数",
    "components": "主成分数",
    "smoothness": "核平滑度 ν",
    "rate": "学习率",
    "yes": "是",
    "no": "否",
    # Contenders, and their figures
    "Mean": "均值基准",
    "Persistence": "持续性模型",
    "Seasonal": "季节性朴素模型",
    "Ridge": "岭回归",
    "RS-BP": "随机搜索-BP",
    "RS-Elman": "随机搜索-Elman",
    "Multistart-BP": "多起点-BP",
    "Multistart-Elman": "多起点-Elman",
    "Random-BP": "随机采样-BP",
    "Random-Elman": "随机采样-Elman",
    "One fold and seed": "单次结果",
    "Mean ± SD": "均值 ± 标准差",
    "Validation RMSE": "验证集 RMSE",
    "Test RMSE": "测试集 RMSE",
    "Predicted − measured (box: quartiles; whiskers: 5% and 95%)": "预测值 − 真实值（箱：四分位数；须：5% 与 95%）",
    "SD / measured SD": "归一化标准差",
    "Close-up": "局部放大",
    "Correlation": "相关系数",
    "Centred RMSE / measured SD": "归一化中心均方根误差",
    "{name} (off the scale)": "{name}（超出范围）",
    # The workbook
    "Train and test": "训练集与测试集指标",
    "Each fold": "各折指标",
    "Verdict": "结论",
    "Predictions": "预测结果",
    "First {count} predictions": "前 {count} 条预测结果",
    "Loss (scaled MSE)": "损失曲线（归一化 MSE）",
    "Significance tests": "显著性检验",
    "Tuning": "参数寻优",
    "Convergence": "收敛曲线",
    "Summary": "摘要",
    "Contender": "模型",
    "contender": "模型",
    "Target": "输出变量",
    "target": "输出变量",
    "Rows": "数据集",
    "train": "训练集",
    "validation": "验证集",
    "test": "测试集",
    "{metric} SD": "{metric} 标准差",
    "Seconds": "耗时（秒）",
    "n": "样本数",
    "Fold": "折",
    "fold": "折",
    "Repeat": "重复",
    "repeat": "重复",
    "Seed": "随机种子",
    "row": "数据行号",
    "time": "时间",
    "group": "分组",
    "file": "文件",
    "step": "预测步",
    "measured": "真实值",
    "epoch": "训练轮数",
    "stage": "寻优对象",
    "settings": "超参数",
    "weights": "权值与阈值",
    "candidate": "适应度评价次数",
    "best": "最优适应度",
    "Setting": "参数",
    "Tried": "搜索范围",
    "Chosen in each fold": "各折选定值",
    "{low} to {high}": "{low}～{high}",
    "pso-helps": "PSO 显著更优",
    "pso-hurts": "PSO 显著更差",
    "no-clear-gain": "差异不显著",
    "R² gain of PSO": "PSO 的 R² 提升",
    "95% interval, from": "95% 置信区间下限",
    "95% interval, to": "95% 置信区间上限",
    "p": "p 值",
    "Holm p": "Holm 校正 p 值",
    "PSO won": "PSO 胜出次数",
    "Pairs": "比较次数",
    "Change in RMSE with PSO": "PSO 的 RMSE 相对变化",
    "Test": "检验方法",
    "paired t": "配对 t 检验",
    "paired t over backtests": "各回测段的配对 t 检验",
    "Nadeau-Bengio": "Nadeau-Bengio 校正 t 检验",
    "intersection-union over folds": "各折交并检验",
    "Diebold-Mariano": "Diebold-Mariano 检验",
    "long-run variance": "长期方差",
    "with the seeds' variance": "计入随机种子的方差",
    # The summary
    ", ": "、",
    "The split of `psoreg run`": "采用 `psoreg run` 的数据划分",
    "{folds} rolling-origin backtests, with the whole search inside each": "{folds} 段滚动回测，每段内独立寻优",
    "{folds}-fold cross-validation, with the whole search inside each fold": "{folds} 折交叉验证，每折内独立寻优",
    "1 repeat": "运行 1 次",
    "{count:,} repeats": "重复 {count:,} 次",
    "{rows}, and {times}. All are scored on the same rows.": "{rows}，{times}。所有模型在相同的样本上评价。",
    "{first} has the lowest test error of the {count} contenders, and {other} is number {place}.": (
        "在 {count} 个模型中，{first} 的测试误差最小，{other} 排第 {place}。"
    ),
    " The lead is significant.": "二者差异显著。",
    " That lead may be chance.": "二者差异不显著。",
    "the plain network": "未优化的网络",
    "random search": "随机搜索",
    "random restarts": "多起点训练",
    "ridge regression": "岭回归",
    "PSO does better than {rival}": "PSO 显著优于{rival}",
    "PSO does worse than {rival}": "PSO 显著劣于{rival}",
    "PSO shows no clear gain over {rival}": "PSO 与{rival}的差异不显著",
    "{opening}: they score the same on every row.": "{opening}：二者在每个样本上的误差都相同。",
    "{opening}: RMSE {change} ({test}), R² {gain:+.2g}.": "{opening}：RMSE {change}（{test}），R² {gain:+.2g}。",
    "too few rows for a test": "样本太少，无法检验",
    "95% interval {low} to {high}, corrected {p}": "95% 置信区间 {low}～{high}，校正后 {p}",
    " Tested alone, the difference would count as clear.": "若不作多重比较校正，则差异显著。",
    "PSO also does better than {names}.": "PSO 还显著优于：{names}。",
    "After Holm's correction, PSO does not differ clearly from {names}.": "校正后与 PSO 差异不显著的有：{names}。",
    "{opening}, and had the higher error": "{opening}，且 PSO 的误差更大",
    "The swarm's weights were no better a start than random ones. Large weights overfit sooner, so a lower "
    "pso.weights.bound or some trainer.weight_decay may help.": (
        "粒子群给出的初始权值并不优于随机初始值。权值较大时更容易过拟合，可减小 pso.weights.bound，"
        "或设置 trainer.weight_decay。"
    ),
    "{name} is skipped: it cannot run on its own predictions, as window.free_run asks.": (
        "已跳过 {name}：它不能按 window.free_run 的要求用自身的预测值递推。"
    ),
    "{name} is skipped: it cannot cope with this size (samples: {samples:,}, inputs: {inputs:,}, outputs: "
    "{outputs:,}). To let it take part, lower trainer.max_rows, which holds for the networks too.": (
        "已跳过 {name}：数据规模过大（样本 {samples:,} 个，输入 {inputs:,} 维，输出 {outputs:,} 维）。"
        "如需比较，请减小 trainer.max_rows，该限制对各网络同样有效。"
    ),
    "{name} is also an input of the models, since the config lists it.": "按照配置，{name} 也是各模型的输入。",
    "{name} is empty in {count:,} test rows, on which no contender is scored.": (
        "{name} 在 {count:,} 个测试样本上为空，这些样本不计入任何模型的指标。"
    ),
    "The plain network trained for all its epochs, while trainer.patience: {patience} may have stopped PSO's "
    "networks early. Compare again with --set trainer.patience=auto.": (
        "普通网络训练了全部轮数，而 trainer.patience 为 {patience}，可能使 PSO 的网络过早停止。"
        "请加上 --set trainer.patience=auto 重新比较。"
    ),
    "All values give the same scores, so {key} has no effect here.": "各取值的得分完全相同，{key} 在此不起作用。",
    "With pso.optimize: none, nothing was searched.": "pso.optimize 为 none，没有进行寻优。",
    "One split and one seed compare two trained models, not two methods: add --repeats 5.": (
        "单次划分、单个随机种子只能比较两个训练好的模型，不能比较两种方法，请加上 --repeats 5。"
    ),
    "Next: train the model to keep with `psoreg run`, and report this table with its tests.": (
        "下一步：用 `psoreg run` 训练最终模型，并连同显著性检验一起报告本表。"
    ),
    "Next: claim only the significant gains. More rows, or more --folds, make the tests sharper.": (
        "下一步：只把显著的提升写入结论。增加样本或增大 --folds 可以提高检验功效。"
    ),
    "Next: keep {name}, or list it in data.inputs so that a network can correct it.": (
        "下一步：继续使用 {name}，或把它列入 data.inputs，由网络对它进行校正。"
    ),
    "Next: no model beats a naive guess, so look for inputs that say more about the target.": (
        "下一步：没有模型优于朴素基准，请寻找与输出关系更密切的输入变量。"
    ),
    "Next: let the swarm choose the size and the weight decay, and average several networks. "
    "To see what that gains, compare again with: {options}": (
        "下一步：改由粒子群选择网络规模和权重衰减，并集成多个网络。加上以下选项再比较一次即可看到效果：{options}"
    ),
    "Next: set pso.method to {method}, and confirm it on new rows.": (
        "下一步：把 pso.method 设为 {method}，并用新数据确认。"
    ),
    "Next: report that {name} and PSO could not be told apart, or try with more --repeats and --folds.": (
        "下一步：如实报告 {name} 与 PSO 无显著差异，或增大 --repeats 和 --folds 再作比较。"
    ),
    "Next: {name} is simpler and does as well here, so use it, or collect more rows.": (
        "下一步：{name} 更简单且效果不差，可直接采用，或收集更多样本。"
    ),
    "Next: report {name} as the best here, or search longer with --set pso.iterations={iterations}.": (
        "下一步：如实报告 {name} 在此数据上最优，或用 --set pso.iterations={iterations} 延长寻优。"
    ),
    "Best on the validation rows is {best}. Next is {second}.": "验证集上最优的是 {best}，其次是 {second}。",
    "{name}, with R² {r2}": "{name}（R² = {r2}）",
    "With one repeat, a small lead may be luck: add --repeats 3.": (
        "只运行一次时，微小的领先可能出于偶然，请加上 --repeats 3。"
    ),
    "That lead is within what the seed alone can cause.": "这一领先在随机种子造成的波动范围之内。",
}

TRANSLATIONS = {"en": {}, "zh": CHINESE}
