function [outputs, status, state] = psoreg_step(model, rows, state)
%PSOREG_STEP Run a model that psoreg exported, one step for each row. It needs no toolbox.
%   [OUTPUTS, STATUS, STATE] = PSOREG_STEP(MODEL, ROWS) takes the name of the MAT file, or the struct that LOAD makes
%   of it. ROWS holds one or more rows of raw values, oldest first, in the order of MODEL.step.columns. NaN is an empty
%   cell. MODEL.step.lags says how many rows old each column's value is; see also MODEL.step.notes.
%   A row of OUTPUTS holds the prediction, its lower limit and its upper limit for each of MODEL.step.outputs in turn.
%   STATUS is 0 (good), 1 (suspect) or 2 (bad) for each row.
%
%   [OUTPUTS, STATUS, STATE] = PSOREG_STEP(MODEL, ROWS, STATE) continues from the STATE that the last call returned.
%   [] is the initial state.
%
%   Independent series run side by side if ROWS is rows-by-columns-by-series. STATE has a row for each series.

model = load_model(model);
step = model.step;
[row_count, column_count, series_count] = size(rows);
if column_count ~= numel(step.columns)
    error('psoreg:size', 'ROWS has %d columns, but model.step.columns names %d.', column_count, numel(step.columns));
end
if nargin < 3 || isempty(state)
    state = zeros(series_count, step.state_size);
end
if ~isequal(size(state), [series_count, step.state_size])
    error('psoreg:size', 'STATE must be [] or %d-by-%d, as the last call returned it.', series_count, step.state_size);
end

rows = permute(double(rows), [3 2 1]);
output_count = 3 * numel(step.outputs);
results = zeros(series_count, output_count + 1, row_count);
if step.state_size == 1
    % The model keeps nothing from row to row, so all rows run at once.
    batch_size = series_count * row_count;
    batch = reshape(permute(rows, [1 3 2]), batch_size, column_count);
    values = run_graph(step.graph, bind_operations(step.graph, batch_size), batch, zeros(batch_size, 1));
    results = permute(reshape([values{1:2}], series_count, row_count, output_count + 1), [1 3 2]);
else
    functions = bind_operations(step.graph, series_count);
    for t = 1:row_count
        values = run_graph(step.graph, functions, rows(:, :, t), state);
        results(:, :, t) = [values{1:2}];
        state = values{3};
    end
end
outputs = permute(results(:, 1:output_count, :), [3 2 1]);
status = permute(results(:, end, :), [3 2 1]);
end
