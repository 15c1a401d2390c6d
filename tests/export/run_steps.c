/* Reads rows of doubles from stdin. For each, writes the outputs, the status and the first STATE_SIZE values of the state. */
#include <stdio.h>

#include "model.h"

int main(void)
{
    static model_state state;
    double row[model_COLUMN_COUNT], results[model_OUTPUT_COUNT + 1];
    model_init(&state);
    while (fread(row, sizeof row, 1, stdin) == 1) {
        results[model_OUTPUT_COUNT] = model_step(&state, row, results);
        fwrite(results, sizeof results, 1, stdout);
        fwrite(state.memory, sizeof(double), STATE_SIZE, stdout);
    }
    return model_columns[model_COLUMN_COUNT] != NULL;
}
