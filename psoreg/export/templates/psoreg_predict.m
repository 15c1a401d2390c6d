function [y, lo, hi] = psoreg_predict(model, x)
%PSOREG_PREDICT Predict from complete windows with a model that psoreg exported. It needs no toolbox.
%   Y = PSOREG_PREDICT(MODEL, X) takes the name of the MAT file, or the struct that LOAD makes of it.
%   X holds raw values in the order of MODEL.inputs: rows-by-inputs for a table, and
%   rows-by-window-by-inputs, oldest row first, for a series. MODEL.notes says how its rows line up.
%   Y is rows-by-outputs, in the data's units and the order of MODEL.outputs.
%
%   [Y, LO, HI] = PSOREG_PREDICT(MODEL, X) also gives the prediction interval, or NaN where there is none.
%
%   See also PSOREG_STEP, which runs the whole model.

model = load_model(model);
if ~isfield(model, 'graph')
    error('psoreg:window', 'A window of rows does not determine this model''s prediction. Call psoreg_step instead.');
end
row_count = size(x, 1);
input_count = numel(model.inputs);
if model.window == 1 && ismatrix(x)
    x = reshape(x, row_count, 1, size(x, 2));
end
if size(x, 2) ~= model.window || size(x, 3) ~= input_count
    error('psoreg:size', 'X must be rows-by-%d-by-%d (window, inputs).', model.window, input_count);
end

windows = reshape(permute(double(x), [1 3 2]), row_count, model.window * input_count);
results = run_graph(model.graph, bind_operations(model.graph, row_count), windows, []);
results{end + 1} = NaN(row_count, numel(model.outputs));
y = results{1};
lo = results{2};
hi = results{min(3, end)};
end
