"""The Chinese texts of the verdict, the findings and the reasons to hold a model back."""

FINDING_CHINESE = {
    "undefined": "无定义",
    "at least": "不低于",
    "at most": "不高于",
    "The {part} {key} of {target} is {value}, and require.{key} asks for {relation} {limit:g}.": (
        "{target} 在{part}上的 {key} 为 {value}，而 require.{key} 要求{relation} {limit:g}。"
    ),
    "The lead is wide, but these rows are too few to rule out chance. Test on more of them.": (
        "领先幅度较大，但样本太少，不能排除偶然因素。请增加测试样本。"
    ),
    "Add inputs that drive the target, or more rows.": "请补充影响输出的输入变量，或增加样本。",
    "The {part} R² of {name} is {r2}": "{name} 的{part} R² 为 {r2}",
    "On these rows, {baseline} does about as well or better, whatever the R². {advice}": (
        "无论 R² 多高，{baseline}在这些样本上的效果都相当或更好。{advice}"
    ),
    "RMSE {held_rmse} against {ridge_rmse}": "RMSE 分别为 {held_rmse} 和 {ridge_rmse}",
    "n = {n:,}, R² {r2} and RMSE {rmse}": "n = {n:,}，R² 为 {r2}，RMSE 为 {rmse}",
    "The {part} R² of {name} comes mostly from telling two states apart, such as running and stopped. In the "
    "{running_rows}: {running}. In the others: {stopped}.": (
        "{name} 的{part} R² 主要来自区分两种工况，如运行与停机。{running_rows}：{running}。其余样本：{stopped}。"
    ),
    "Judge the model by the running rows. To train on those alone, exclude the other values in data.limits.": (
        "请以运行工况的样本评价模型。如果只想用这些样本训练，可用 data.limits 排除其他取值。"
    ),
    "{message} over all rows, and {r2} in {subset_name}": "{message}（全部样本），在 {subset_name} 上为 {r2}",
    "{group} {label}": "{group} = {label}",
    "the {baseline} baseline": "{baseline}",
    "{cases} in its {row_count:,} rows": "{cases}（共 {row_count:,} 行）",
    "Do not use this model there.": "请勿在该范围内使用此模型。",
    "Do not use this model.": "请勿使用此模型。",
    "For {name}, the model is not significantly better than {baseline}: RMSE {held_rmse} against "
    "{baseline_rmse}, p = {p_value:.2f}.": (
        "对于 {name}，模型并不显著优于{baseline}：RMSE 分别为 {held_rmse} 和 {baseline_rmse}，p = {p_value:.2f}。"
    ),
    "The test has only {size}, so R² means little.": "测试集只有 {size}，R² 的参考价值不大。",
    "Read MAE instead, or let `psoreg compare` test on more of the rows.": (
        "请改看 MAE，或用 `psoreg compare` 在更多样本上测试。"
    ),
    "With only {rows}, the selection is noisy.": "只有 {rows}，模型选择的随机性较大。",
    "{name} hardly varies in the {part} rows (SD {held_sd}, against {train_sd} in training), so R² means little.": (
        "{name} 在{part}上几乎不变（标准差 {held_sd}，训练集为 {train_sd}），R² 的参考价值不大。"
    ),
    "Read MAE instead, or test on rows that cover more conditions.": "请改看 MAE，或用覆盖更多工况的样本测试。",
    "{name} has too few validation rows for a {level:g}% interval, which needs {count:.0f}.": (
        "{name} 的验证样本太少，无法给出 {level:g}% 预测区间，至少需要 {count:.0f} 个。"
    ),
    "Collect more rows, or lower interval.": "请增加样本，或调低 interval。",
    "The {level:g}% interval of {name} holds only {coverage:.0%} of the test values.": (
        "{name} 的 {level:g}% 预测区间在测试集上的覆盖率只有 {coverage:.0%}。"
    ),
    "The test rows are harder than the training rows: retrain on data that includes their conditions.": (
        "测试样本比训练样本更难预测，请用包含这些工况的数据重新训练。"
    ),
    "{message}: worse than those rows' own mean.": "{message}：还不如直接取这些样本的均值。",
    "the {running_rows}": "{running_rows}",
    "the training mean": "训练集均值",
    "{count:,} independent case{s}": "{count:,} 个独立样本",
    "Collect more rows, or set split.folds above 1 so that every training row also validates.": (
        "请增加样本，或把 split.folds 设为大于 1，使每个训练样本都参与验证。"
    ),
    "Collect more rows.": "请增加样本。",
    "For {name}, the model is worse than ridge regression ({errors}).": "对于 {name}，模型不如岭回归（{errors}）。",
    "For {name}, the model is not clearly better than ridge regression ({errors}).": (
        "对于 {name}，模型并不明显优于岭回归（{errors}）。"
    ),
    "A linear model would do, and is easier to explain.": "线性模型已经够用，而且更容易解释。",
    "Check that an RMSE of {rmse} is within your tolerance.": "请确认 {rmse} 的 RMSE 在允许的误差范围内。",
    "{count:,} validation row{s}": "{count:,} 个验证样本",
    "{name} is fitted far better on training rows (R² {train_r2:.3f}) than on {part} rows ({held_r2:.3f}).": (
        "{name} 在训练集上的拟合（R² = {train_r2:.3f}）远好于{part}（{held_r2:.3f}）。"
    ),
    "That is overfitting. Lower network.hidden or raise trainer.weight_decay, and check whether the data drifts.": (
        "这是过拟合。请减小 network.hidden 或增大 trainer.weight_decay，并检查数据是否漂移。"
    ),
    "{message}: {fraction:.0%} of the variance is left unexplained.": "{message}：仍有 {fraction:.0%} 的方差未被解释。",
    "{message}: the model explains most of the variance.": "{message}：模型解释了大部分方差。",
    "{message}: the model explains nine tenths of the variance or more.": "{message}：模型解释了 90% 以上的方差。",
    "{name} takes only the values {values}, which behave like class numbers, so R² is no grade for it. The "
    "nearest value is right in {accuracy:.1%} of the {part} rows.": (
        "{name} 只取 {values} 这几个值，表现得像类别编号，不宜用 R² 评价。把预测值取为最接近的类别后，"
        "{part}上的准确率为 {accuracy:.1%}。"
    ),
    "For classes, list one column of 0 and 1 for each in data.target, and set network.output: logistic. If the "
    "values are quantities, read the RMSE.": (
        "如果是类别，请为每类建一个 0/1 列并列入 data.target，再设置 network.output: logistic。如果是数量，请看 RMSE。"
    ),
    "The data drifts, and the model has to extrapolate. Train on rows that cover these conditions.": (
        "数据存在漂移，模型只能外推。请用覆盖这些工况的样本训练。"
    ),
    "{name} (mean moved by {shift:.1f} SD, {fraction:.0%} outside the training range)": (
        "{name}（均值偏移 {shift:.1f} 个标准差，{fraction:.0%} 超出训练范围）"
    ),
    "Where {target} is missing, {missing_names} mostly is too.": "{target} 缺失时，{missing_names} 大多也缺失。",
    "Where {target} is missing, {missing_names} mostly are too.": "{target} 缺失时，{missing_names} 大多也缺失。",
    "Read as a sentinel for an empty cell: {cell_descriptions}.": (
        "以下数值被识别为缺失值标记（哨兵值）：{cell_descriptions}。"
    ),
    "Confirm that with data.missing: [{values}], or give data.limits that include the value.": (
        "请用 data.missing: [{values}] 加以确认，或设置包含该值的 data.limits。"
    ),
    "Outliers, far beyond all other training values, get no weight in the fit or in its scores: {outliers}.": (
        "以下离群值远离其他训练数据，不参与拟合及其指标的计算：{outliers}。"
    ),
    "Correct any that are mistyped. Several real ones are fitted if the column's data.limits include them.": (
        "请更正录入错误。如果多个离群值都是真实的，把它们包含在该列的 data.limits 内即可参与拟合。"
    ),
    "This forecast reads earlier rows only, but such columns are seldom known before the target.": (
        "该预测只读取更早的行，但这类列很少能先于输出变量得知。"
    ),
    "That is target leakage. The score says little, and such columns are seldom known before the target.": (
        "这是目标泄漏：指标的参考价值不大，而且这类列很少能先于输出变量得知。"
    ),
    "{overlap} Of those {count:,} rows, {usable_fraction:.0%} can be predicted.": (
        "{overlap}这 {count:,} 行中有 {usable_fraction:.0%} 可以预测。"
    ),
    "To fill the target's gaps from inputs that are there, add the others to data.exclude.": (
        "如果想用现有的输入填补输出变量的空缺，请把其余输入加入 data.exclude。"
    ),
    "The test rows are unlike the training rows in {columns}.": "测试集与训练集的分布不同：{columns}。",
    "{name} can be computed exactly from {leaking_names} in the same row.": (
        "{name} 可由同一行的 {leaking_names} 精确算出。"
    ),
    "{effect} If so, add them to data.exclude.": "{effect}如果确实如此，请把它们加入 data.exclude。",
    "Set split.mode: chronological. `psoreg compare --shuffled` then measures the difference.": (
        "请设置 split.mode: chronological，之后可用 `psoreg compare --shuffled` 衡量二者的差异。"
    ),
    "Rows with {description} lie on both sides of the split, so the score is optimistic.": (
        "{description}的行分布在数据划分的两侧，指标偏乐观。"
    ),
    "The split is shuffled, so held-out windows share rows with training windows: the score is optimistic.": (
        "数据是随机划分的，留出的窗口与训练窗口有重叠的行，指标偏乐观。"
    ),
    "{duplicate_fraction:.0%} of the test rows repeat a training row exactly, so the score is optimistic.": (
        "{duplicate_fraction:.0%} 的测试样本与某个训练样本完全相同，指标偏乐观。"
    ),
    "The rows follow each other in time, but the split is shuffled, so each held-out row has its neighbours in "
    "training: the score is optimistic.": (
        "各行按时间先后排列，数据却是随机划分的，每个留出样本的相邻行都在训练集中，指标偏乐观。"
    ),
    "Leave split.together at its default.": "请让 split.together 保持默认值。",
    "equal inputs": "输入相同",
    "one {name}": "{name} 相同",
    "Test on rows that the model has not seen.": "请用模型未见过的样本测试。",
    "{name} at step 1": "{name}（第 1 步）",
    ", or give the model the target's history": "，或把输出变量的历史值作为输入",
    ", or set window.adapt: true": "，或设置 window.adapt: true",
    ", or set window.length to {length:.0f} or more": "，或把 window.length 设为 {length:.0f} 以上",
    "The RMSE of {name} grew from {validation_rmse} on validation rows to {test_rmse} on test rows.": (
        "{name} 的 RMSE 从验证集上的 {validation_rmse} 增大到测试集上的 {test_rmse}。"
    ),
    "The residuals of {name} follow the prediction, which explains {explained_fraction:.0%} of them.": (
        "{name} 的残差随预测值变化，预测值可解释残差的 {explained_fraction:.0%}。"
    ),
    "The model's response is too weak or too strong there. Train on rows like these, or raise network.hidden.": (
        "模型在这一范围内的响应过弱或过强。请用类似的样本训练，或增大 network.hidden。"
    ),
    "The residuals of {name} repeat about every {period:.1f} rows.": "{name} 的残差大约每 {period:.1f} 行重复一次。",
    "Add an input that carries this seasonal period{window_advice}.": (
        "请补充能反映这一季节周期的输入变量{window_advice}。"
    ),
    "Predictions of {name} are too high by {size} on average, with an RMSE of {rmse}.": (
        "{name} 的预测值平均偏高 {size}，RMSE 为 {rmse}。"
    ),
    "Predictions of {name} are too low by {size} on average, with an RMSE of {rmse}.": (
        "{name} 的预测值平均偏低 {size}，RMSE 为 {rmse}。"
    ),
    "That is bias or drift: retrain on recent rows{history_advice}.": (
        "这是系统偏差或漂移，请用近期数据重新训练{history_advice}。"
    ),
    "The held-out rows differ from the training rows in a way that no input shows. Add one that does.": (
        "留出样本与训练样本存在现有输入无法反映的差异，请补充能反映它的输入变量。"
    ),
    "The process may have drifted: retrain on recent rows, and do so regularly.": (
        "过程可能已发生漂移，请用近期数据重新训练，并定期更新。"
    ),
    "Look in predictions.csv for a few test rows with large errors.": (
        "请在 predictions.csv 中查找误差很大的少数测试样本。"
    ),
    "From data row {first} to {last}, the errors of {name} are typically {segment_error}, against "
    "{overall_error} overall.": (
        "在数据第 {first}～{last} 行，{name} 的典型误差为 {segment_error}，而总体为 {overall_error}。"
    ),
    "That may be an operating condition that training never saw, or a faulty sensor. Look at those rows.": (
        "这可能是训练时未出现过的工况，也可能是传感器故障。请检查这些行。"
    ),
    "The same holds for {count} more.": "另有 {count} 项情况相同。",
    "The training error did not fall: {first:.3g} at first and {last:.3g} at the end (scaled MSE).": (
        "训练误差没有下降：开始时为 {first:.3g}，结束时为 {last:.3g}（归一化 MSE）。"
    ),
    "Check network.output and trainer.learning_rate, or lower trainer.weight_decay.": (
        "请检查 network.output 和 trainer.learning_rate，或减小 trainer.weight_decay。"
    ),
    "The search was ended by its limit of {time_limit:g} s, so it will not repeat exactly.": (
        "寻优因达到 {time_limit:g} 秒的时限而结束，结果无法完全复现。"
    ),
    "Raise pso.time_limit, or lower pso.iterations.": "请增大 pso.time_limit，或减小 pso.iterations。",
    "{key} = {value:.3g} (searched from {min:g} to {max:g})": "{key} = {value:.3g}（搜索范围 {min:g}～{max:g}）",
    "The best value is at the end of its range: {descriptions}.": "最优值位于搜索范围的边界：{descriptions}。",
    "Widen that range.": "请扩大该范围。",
    "The search over {stage} found nothing better after iteration 5 of {iteration_count}.": (
        "{stage}寻优共迭代 {iteration_count} 次，第 5 次之后没有找到更好的解。"
    ),
    "Raise pso.swarm: more particles explore more than further iterations would.": (
        "请增大 pso.swarm：增加粒子比增加迭代更有利于探索。"
    ),
    "By iteration {iteration} of {iteration_count}, the swarm over {stage} had shrunk to {spread_ratio:.1%} of "
    "its spread.": (
        "{stage}寻优到第 {iteration} 次迭代时（共 {iteration_count} 次），"
        "粒子群的分布范围已缩小到初始的 {spread_ratio:.1%}。"
    ),
    "Raise pso.c1, so that particles follow their own best for longer.": "请增大 pso.c1，使粒子更久地跟随个体最优。",
    "After {iteration_count} iterations, the swarm over {stage} still had {spread_ratio:.0%} of its first spread.": (
        "{stage}寻优迭代 {iteration_count} 次后，粒子群的分布范围仍有初始的 {spread_ratio:.0%}。"
    ),
    "Lower the final inertia, pso.w.end.": "请减小最终的惯性权重 pso.w.end。",
    "In the search over {stage}, {on_bounds_fraction:.0%} of the particles' moves hit a bound.": (
        "{stage}寻优中，{on_bounds_fraction:.0%} 的粒子移动触及边界。"
    ),
    "Lower pso.vmax.": "请减小 pso.vmax。",
    "All {count} candidates scored within 2 % of each other.": "全部 {count} 个候选解的适应度相差不到 2%。",
    "These settings hardly matter here; pso.optimize: none would save the time.": (
        "这些超参数在此影响很小，设置 pso.optimize: none 可以节省时间。"
    ),
    "The best fitness over {stage} still fell by {fraction:.0%} in the last {recent_count} iterations.": (
        "{stage}寻优的最优适应度在最后 {recent_count} 次迭代中仍下降了 {fraction:.0%}。"
    ),
    "Raise pso.iterations, or hold pso.w at 0.7.": "请增大 pso.iterations，或把 pso.w 固定为 0.7。",
    "Raise pso.iterations.": "请增大 pso.iterations。",
    "rows {first} to {last}": "第 {first}～{last} 行",
    "The run holds no score for {target} to compare with.": "该次运行没有 {target} 的指标可供比较。",
    "Train it again.": "请重新训练。",
    " The predictions are {size} too high on average.": "预测值平均偏高 {size}。",
    " The predictions are {size} too low on average.": "预测值平均偏低 {size}。",
    "first-step RMSE": "第 1 步 RMSE",
    "{name} has drifted: its newest values average {now}, against {training} in training, and {outside:.0%} lie "
    "outside the training range.": (
        "{name} 已发生漂移：最新数据的均值为 {now}，训练时为 {training}，且有 {outside:.0%} 超出训练范围。"
    ),
    "Check the sensor. If the process has moved, retrain on recent rows.": (
        "请检查传感器。如果工况确已改变，请用近期数据重新训练。"
    ),
    "The {metric_name} of {target} over the newest {values} is {rmse}, and the run expected {expected_rmse}.{bias}": (
        "{target} 在最新 {values}上的 {metric_name} 为 {rmse}，而训练时的预期值为 {expected_rmse}。{bias}"
    ),
    "Check the sensors, and if they are sound, retrain on recent rows.": (
        "请检查传感器；如果传感器正常，请用近期数据重新训练。"
    ),
    "{target} has {values} with a forecast since training.": "训练以来，{target} 有 {values}可与预测值比较。",
    "It takes {count} to judge the model.": "至少需要 {count} 个才能评价模型。",
    "{count:,} measured value{s}": "{count:,} 个实测值",
    "data row {row}": "数据第 {row} 行",
    "{count:,} step{s}": "{count:,} 步",
    "rows with {name} above {threshold}": "{name} 高于 {threshold} 的样本",
    "rows with {name} below {threshold}": "{name} 低于 {threshold} 的样本",
    "RMSE for {target} is {rmse}, against the live model's {live_rmse}": (
        "{target} 的 RMSE 为 {rmse}，在用模型为 {live_rmse}"
    ),
    "No unseen rows can be scored by both models. Its validation {errors}.": (
        "没有两个模型都未见过且都能评价的样本。在验证集上，{errors}。"
    ),
    "On {values} that neither model was fitted to, its {errors}.": "在两个模型都未拟合过的 {values}上，{errors}。",
    "It has no skill for {target}: its validation R² is {r2:z.2f}, and the live model's was {live_r2:.2f}.": (
        "新模型对 {target} 没有预测能力：验证集 R² 为 {r2:z.2f}，在用模型为 {live_r2:.2f}。"
    ),
    "Its error for {target} is significantly higher on the same rows ({shown}).": (
        "在相同的样本上，新模型对 {target} 的误差显著更大（{shown}）。"
    ),
    "Its validation RMSE for {target} rose from {live_rmse} to {rmse}, on rows that the live model also had.": (
        "在与在用模型共有的样本上，{target} 的验证集 RMSE 从 {live_rmse} 升至 {rmse}。"
    ),
    "{name} (since {time:%Y-%m-%d %H:%M})": "{name}（自 {time:%Y-%m-%d %H:%M} 起）",
    "{name} of {group}": "{name}（{group}）",
    "{name} (not in the file)": "{name}（文件中没有）",
    "{subject} is {value} in row {row_number}, but was {low} to {high} in training.": (
        "{subject} 在第 {row_number} 行为 {value}，而训练时的范围是 {low}～{high}。"
    ),
    "Check the sensor and its unit. If this outlier is a sentinel for an empty cell, list it in data.missing.": (
        "请检查传感器及其单位。如果这个离群值是缺失值标记，请把它列入 data.missing。"
    ),
    "No new rows have come from {column} {names}.": "{column} {names} 没有新数据。",
    "Check its logger. If it has closed, retraining ends this warning.": (
        "请检查其数据采集。如果已经停用，重新训练即可消除此警告。"
    ),
    "{subject} is {label}, unseen in training.": "{subject} 的取值 {label} 在训练时未出现过。",
    "Retrain with such rows.": "请用包含该取值的样本重新训练。",
    "{subject} has been constant at {value} for {rows}, and normally is for {max_constant_run_length:,} at most.": (
        "{subject} 已连续 {rows}保持为 {value}，而正常情况下最多 {max_constant_run_length:,} 行。"
    ),
    "Check the sensor.": "请检查传感器。",
    "{subject} has been under a hundredth of its training size for {rows}.": (
        "{subject} 已连续 {rows}不到训练时量级的百分之一。"
    ),
    "Check the sensor and its unit.": "请检查传感器及其单位。",
    "Check the sensor and the logger.": "请检查传感器和数据采集。",
    "{subject} has no usable value in the newest {rows}.": "{subject} 在最新的 {rows}中没有可用的值。",
    "{subject} has no usable value in the newest row.": "{subject} 在最新一行中没有可用的值。",
    "{name}, on {count:,} {part} row{s}: {metrics}, against {baselines}.": (
        "{name} 在{part}的 {count:,} 个样本上：{metrics}。各基准的 RMSE：{baselines}。"
    ),
    "{rmse} for {baseline}": "{baseline} {rmse}",
    "{sentence} Judge it by its worst, {subset_name}: R² {r2} and RMSE {rmse}.": (
        "{sentence}应以最差的部分（{subset_name}）为准：R² 为 {r2}，RMSE 为 {rmse}。"
    ),
    "With the split that the config asks for, these figures are optimistic.": (
        "按配置指定的方式划分数据，这些指标偏乐观。"
    ),
    "{name}: no {part} row has a measured value.": "{name}：{part}中没有真实值。",
    "accuracy {accuracy:.1%}": "准确率 {accuracy:.1%}",
    "the mean": "均值基准",
    "This model has other settings than the live one, and replaces it.": "新模型的设置与在用模型不同，并将取代它。",
    "If it was only a trial, delete its folder, and give trials a `name` of their own.": (
        "如果这只是一次试验，请删除其目录，并为试验单独指定 `name`。"
    ),
    "Column {column} changes its scale at row {first_row:,}, from about {earlier_median} to about "
    "{later_median}, as after a change of unit.": (
        "{column} 列的量级在第 {first_row:,} 行从约 {earlier_median} 变为约 {later_median}，像是更换了单位。"
    ),
    "It predicts {targets}, not {live_targets}.": "新模型预测的是 {targets}，而不是 {live_targets}。",
    "It lost the input{s} {lost_inputs}.": "新模型缺少输入变量 {lost_inputs}。",
    "Its data adds no row to the live model's, and lacks the newest of those.": (
        "与在用模型的数据相比，新数据没有新增的行，还缺少最新的行。"
    ),
    "{name} has no forecast for any of the {count:,} rows since training.": (
        "对于训练以来的 {count:,} 行，{name} 中没有任何预测值。"
    ),
    "the forecasts in {name}": "{name} 中的预测值",
    "the model's predictions": "模型的预测值",
    "{source_name} has {row_count} since training, which are compared with {prediction_source}.": (
        "{source_name} 中有 {row_count}是训练以来的新数据，已与{prediction_source}比较。"
    ),
    "Check that `psoreg predict --append` still runs.": "请检查 `psoreg predict --append` 是否仍在运行。",
    "{source_name} has no column {name}.": "{source_name} 中没有 {name} 列。",
    "Add the measured values.": "请补充实测值。",
}
