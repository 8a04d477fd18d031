/* Operators that compute nothing: constants, identities, calls and assertions. */
#include "engine/import/tensorflow/reader.h"

#include <math.h>

static bool run_const(struct visit *visit)
{
    const Tf__Attr *value = tf_attr(visit->step->proto, "value");
    if (!value || !value->tensor)
        return reader_fail(visit->reader, "it has no value");
    visit->out[0] = item_new(visit->reader, (struct item){ITEM_TENSOR, .literal = value->tensor});
    return true;
}

/* A function may be given one that it never reads. */
static bool run_placeholder(struct visit *visit)
{
    reader_fail(visit->reader, "it reads the placeholder '%s', which is no input of the signature",
                visit->step->proto->name);
    visit->out[0] = item_fault(visit->reader);
    return true;
}

static bool run_identity(struct visit *visit)
{
    for (int i = 0; i < visit->node.output_count && i < visit->node.input_count; i++)
        visit->out[i] = visit->in[i];
    return true;
}

/* It is how a graph tells of a shape that cannot be inferred, as that of a decoded image. */
static bool run_ensure_shape(struct visit *visit)
{
    const Tf__Attr *attr = tf_attr(visit->step->proto, "shape");
    struct builder *builder = visit->node.builder;
    struct shape shape = tf_shape(builder, attr ? attr->shape : NULL);
    if (shape.rank == RANK_UNKNOWN || visit->in[0]->kind != ITEM_TENSOR)
        return run_identity(visit);
    return visit_give(visit, 0,
                      emit_with(builder, "ExpectShape",
                                ATTRS(ATTR_INTS("shape", shape.dims, shape.rank)),
                                visit_tensor(visit, 0)));
}

static bool run_nothing(struct visit *visit)
{
    (void)visit;
    return true;
}

/* The first of its data, if that is a string in the file, is its author's message. */
static struct span find_message(const struct visit *visit)
{
    const Tf__Node *proto = visit->step->proto;
    const Tf__Node *data =
        visit->step->input_count < 2
            ? NULL
            : body_find(visit->scope->body,
                        parse_reference(visit->node.arena, proto->inputs[1]).node);
    const Tf__Attr *value = data ? tf_attr(data, "value") : NULL;
    if (!value || !value->tensor || value->tensor->n_strings != 1 || !value->tensor->strings[0].len)
        return span_of("");
    return (struct span){(const char *)value->tensor->strings[0].data,
                         value->tensor->strings[0].len};
}

static bool run_assert(struct visit *visit)
{
    struct span message = find_message(visit);
    place_check(visit->scope->place, visit_tensor(visit, 0),
                arena_printf(visit->node.arena, "%.*s", (int)min_i64(200, (int64_t)message.size),
                             message.data));
    return true;
}

/* It counts even if nothing reads its result. */
static bool run_check_numerics(struct visit *visit)
{
    struct builder *builder = visit->node.builder;
    struct value *sizes = emit(builder, "Abs", visit_tensor(visit, 0));
    place_check(visit->scope->place,
                emit(builder, "Less", sizes, emit_scalar_like(builder, sizes, INFINITY)),
                arena_printf(visit->node.arena, "numbers must be finite: %.200s",
                             tf_string(&visit->node, "message", "")));
    return run_identity(visit);
}

static bool run_call(struct visit *visit)
{
    const struct step *step = visit->step;
    const struct body *function = step->builtin == &CALL_BY_NAME
                                      ? find_function(visit->reader, step->proto->op)
                                      : visit_function(visit, "f");
    return function &&
           run_function(visit->reader, visit->scope->place, function, visit->in, step->input_count,
                        step->is_used, visit->out, step->output_count);
}

static bool refuse_files(struct visit *visit)
{
    return reader_refuse(visit->reader, "it reads or writes files, which a model may not do; "
                                        "save the model with the file's bytes as an input");
}

static bool refuse_python(struct visit *visit)
{
    return reader_refuse(visit->reader,
                         "it calls Python, which is not in the file; write that "
                         "step with TensorFlow's operators, or move it to the client");
}

const struct builtin CALL_BY_NAME = {"", run_call, 0, TAKES_STAND_INS, ""};

const struct builtin PLUMBING_BUILTINS[] = {
    {"Const HostConst", run_const},
    {"Placeholder PlaceholderV2", run_placeholder},
    {"Identity RefIdentity StopGradient PreventGradient Snapshot GuaranteeConst DeepCopy "
     "PlaceholderWithDefault Print DebugIdentityV2 Enter RefEnter NextIteration RefNextIteration "
     "LoopCond",
     run_identity, 1, READS_FIRST_INPUT},
    {"IdentityN", run_identity, 0, TAKES_STAND_INS, "output*T"},
    {"EnsureShape", run_ensure_shape, 1},
    {"NoOp PrintV2 DisableCopyOnRead TensorArrayCloseV3", run_nothing, 0, READS_NO_INPUTS, ""},
    {"Assert", run_assert, 1, READS_FIRST_INPUT, ""},
    {"CheckNumerics CheckNumericsV2", run_check_numerics, 1},
    {"PartitionedCall StatefulPartitionedCall BatchFunction", run_call, 0, TAKES_STAND_INS,
     "output*Tout"},
    {"ReadFile WriteFile MatchingFiles ImmutableConst Save SaveV2 SaveSlices MergeV2Checkpoints "
     "Restore RestoreSlice LoadAndRemapMatrix GenerateVocabRemapping TextLineDataset "
     "TFRecordDataset TFRecordDatasetV2 FixedLengthRecordDatasetV2 ReaderReadV2 ReaderReadUpToV2",
     refuse_files, 0, IS_FORBIDDEN},
    {"PyFunc PyFuncStateless EagerPyFunc", refuse_python, 0, IS_FORBIDDEN},
    {0},
};
