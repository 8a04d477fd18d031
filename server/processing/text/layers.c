#include "server/processing/text/layers.h"

#include <math.h>
#include <unistd.h>

enum { TANH, IDENTITY, RELU, GELU, SIGMOID, SILU, LEAKY_RELU };
const char *const DENSE_ACTIVATIONS[] = {"Tanh",    "Identity", "ReLU",      "GELU",
                                         "Sigmoid", "SiLU",     "LeakyReLU", NULL};

static bool read_weights(const char *path, const char *name, struct shape shape,
                         const float **weights, struct arena *arena, struct error *error)
{
    struct tensor tensor;
    if (!model_read_tensor(path, name, arena, &tensor, error))
        return false;
    *weights = tensor.data;
    return shape_equal(&tensor.shape, &shape) ||
           error_fail(error, ERROR_INVALID, "%s: tensor '%s' has shape %s, but its config says %s",
                      path, name, shape_string(&tensor.shape), shape_string(&shape));
}

bool layer_load(struct dense_layer *layer, struct arena *arena, struct error *error)
{
    if (!layer->folder)
        return true;
    const char *path = arena_printf(arena, "%s/model.safetensors", layer->folder);
    const char *pickle = arena_printf(arena, "%s/pytorch_model.bin", layer->folder);
    if (access(path, F_OK) != 0 && access(pickle, F_OK) == 0)
        return error_fail(error, ERROR_UNSUPPORTED,
                          "%s is a pickle, which can run code and is not read; "
                          "SentenceTransformer(FOLDER).save(FOLDER) writes it as safetensors",
                          pickle);
    struct shape matrix = {2, {layer->outputs, layer->inputs}}, row = {1, {layer->outputs}};
    return read_weights(path, "linear.weight", matrix, &layer->weights, arena, error) &&
           (!layer->has_bias ||
            read_weights(path, "linear.bias", row, &layer->bias, arena, error)) &&
           (!layer->has_residual || layer->inputs == layer->outputs ||
            read_weights(path, "residual.weight", matrix, &layer->residual, arena, error));
}

/* With sums side by side, which the compiler makes vectors of. */
static float dot(const float *a, const float *b, int64_t count)
{
    enum { SUMS = 16 };
    float sums[SUMS] = {0}, sum = 0;
    int64_t i = 0;
    for (; i + SUMS <= count; i += SUMS)
        for (int j = 0; j < SUMS; j++)
            sums[j] += a[i + j] * b[i + j];
    for (; i < count; i++)
        sum += a[i] * b[i];
    for (int j = 0; j < SUMS; j++)
        sum += sums[j];
    return sum;
}

static float activate(int activation, float x)
{
    switch (activation) {
    case TANH: return tanhf(x);
    case RELU: return x < 0 ? 0 : x;
    case GELU: return x * erfcf(-x * (float)M_SQRT1_2) / 2;
    case SIGMOID: return 1 / (1 + expf(-x));
    case SILU: return x / (1 + expf(-x));
    case LEAKY_RELU: return x < 0 ? x / 100 : x;
    default: return x;
    }
}

void layer_apply(const struct dense_layer *layer, const float *x, float *y)
{
    for (int64_t i = 0, count = layer->inputs; i < layer->outputs; i++) {
        float sum = dot(layer->weights + i * count, x, count) + (layer->bias ? layer->bias[i] : 0);
        y[i] = activate(layer->activation, sum);
        if (layer->has_residual)
            y[i] += layer->residual ? dot(layer->residual + i * count, x, count) : x[i];
    }
}

void vector_normalize(float *vector, int64_t width)
{
    double squares = 0;
    for (int64_t i = 0; i < width; i++)
        squares += (double)vector[i] * vector[i];
    float factor = (float)(1 / fmax(sqrt(squares), 1e-12));
    for (int64_t i = 0; i < width; i++)
        vector[i] *= factor;
}
