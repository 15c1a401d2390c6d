
function model = load_model(model)
if ~isstruct(model)
    model = load(model);
end
if ~isfield(model, 'step')
    error('psoreg:format', 'This MAT file is from an earlier release. Run psoreg export on its run folder again.');
end
end

function results = run_graph(graph, functions, input, state)
% The first two values are the arguments, and value K + 2 is the result of operation K.
values = [{input, state}, cell(size(functions))];
operands = graph.operands;
dead_values = graph.dead_values;
for k = 1:numel(functions)
    values{k + 2} = functions{k}(values{operands{k}});
    values(dead_values{k}) = {[]};
end
results = cellfun(@(value) expand_rows(value, size(input, 1)), values(graph.results), 'UniformOutput', false);
end

function functions = bind_operations(graph, row_count)
% Return a function handle for each operation. A value has ROW_COUNT rows, or one if it is constant.
functions = cell(size(graph.kinds));
for k = 1:numel(functions)
    parameter = graph.constants{graph.parameters(k)};
    functions{k} = bind_operation(graph.kinds{k}, parameter, graph.sizes(k), row_count);
end
end

function f = bind_operation(kind, parameter, result_size, row_count)
switch kind
    case {'input', 'state'}
        f = @double;
    case 'constant'
        f = @() parameter;
    case 'gather'
        indices = parameter + 1;
        f = @(a) a(:, indices);
    case 'slice'
        indices = parameter(1) + 1 + parameter(2) * (0:result_size - 1);
        f = @(a) a(:, indices);
    case 'concatenate'
        f = @(varargin) concatenate_values(varargin, row_count);
    case 'take'
        f = @(a, indices) reshape(a((1:size(a, 1))' + size(a, 1) * indices), [], result_size);
    case 'matmul'
        f = @(a) multiply_matrices(a, parameter, result_size);
    case 'reduce_sum'
        f = @(a) reshape(sum(split_runs(a, size(a, 2) / result_size), 2), size(a, 1), result_size);
    case 'reduce_max'
        f = @(a) reshape(max(split_runs(a, size(a, 2) / result_size), [], 2), size(a, 1), result_size);
    case 'sort'
        f = @(a) reshape(sort(split_runs(a, parameter), 2), size(a));
    case 'where'
        f = @select_values;
    case 'less'
        f = @(a, b) double(a < b);
    case 'equal'
        f = @(a, b) double(a == b);
    case 'add'
        f = @plus;
    case 'subtract'
        f = @minus;
    case 'multiply'
        f = @times;
    case 'divide'
        f = @rdivide;
    case 'maximum'
        f = @max;
    case 'minimum'
        f = @min;
    case 'log'
        f = @(a) log(mask_negative(a));
    case 'sqrt'
        f = @(a) sqrt(mask_negative(a));
    otherwise
        % exp, tanh, sign, floor and sin have the same name in MATLAB.
        f = str2func(kind);
end
end

function value = expand_rows(value, row_count)
if size(value, 1) ~= row_count
    value = repmat(value, row_count, 1);
end
end

function y = concatenate_values(values, row_count)
for k = find(cellfun('size', values, 1) ~= row_count)
    values{k} = values{k}(ones(row_count, 1), :);
end
y = [values{:}];
end

function runs = split_runs(a, run_length)
runs = reshape(a, size(a, 1), run_length, size(a, 2) / run_length);
end

function y = multiply_matrices(a, matrices, result_size)
% MATRICES is k-by-n-by-batch. Each row of A holds batch-by-rows-by-k values, with the last index running fastest.
[k, n, batch_size] = size(matrices);
y = zeros(size(a, 1), result_size);
vector_count = result_size / n;
for index = 0:vector_count - 1
    matrix = matrices(:, :, floor(index * batch_size / vector_count) + 1);
    y(:, index * n + (1:n)) = a(:, index * k + (1:k)) * matrix;
end
end

function y = select_values(condition, a, b)
zero = zeros(size(condition + a + b));
mask = condition ~= zero;
a = a + zero;
y = b + zero;
y(mask) = a(mask);
end

function a = mask_negative(a)
% The logarithm and the root of a negative number are complex in MATLAB, and NaN in psoreg.
a(a < 0) = NaN;
end
