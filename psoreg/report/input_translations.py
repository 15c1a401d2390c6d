"""The Chinese text of the input analysis."""

INPUT_CHINESE = {
    "Pearson r (training rows)": "皮尔逊相关系数（训练集）",
    "Correlation with {name}": "与 {name} 的相关系数",
    "Lag in rows": "滞后步数",
    "Lag in rows (dot: strongest correlation)": "滞后步数（圆点：相关性最强处）",
    "SHAP value (change in the prediction)": "SHAP 值（对预测值的贡献）",
    "Value of the input": "特征值",
    "Low": "低",
    "High": "高",
    "All other features": "其余特征",
    "Input": "输入变量",
    "Column": "变量",
    "Correlations": "相关系数",
    "Correlations by lag": "滞后相关系数",
    "Lag {lag}": "滞后 {lag}",
    "Mean impact value (MIV)": "平均影响值（MIV）",
    "Share of |MIV| (%)": "贡献率（%）",
    "The mean change in the prediction of the training rows, from an input 10 % lower to the same input 10 % "
    "higher. The workbook has every row.": (
        "把某一输入分别增大和减小 10%，两次预测值之差在训练集上的均值。完整结果见工作簿。"
    ),
    "Correlation measures only linear dependence, and only in the training rows.": (
        "相关系数只反映线性关系，且仅由训练集计算。"
    ),
    "Each dot is a row: how far that input moved its prediction from the mean prediction.": (
        "每个点是一个样本，表示该输入使其预测值偏离平均预测值的大小。"
    ),
    "SHAP importance": "SHAP 重要性",
    "SHAP values": "SHAP 值",
    "Mean |SHAP|": "平均 |SHAP|",
    "Base value": "基准值",
}
