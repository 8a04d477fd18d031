/* The transformers that are built, by the names that their checkpoints use. */
#include "engine/import/huggingface/architecture.h"

#define NO_BIAS \
    {           \
        true    \
    }
#define BIAS_IF(key) \
    {                \
        true, key    \
    }
#define BIAS_UNLESS(key) \
    {                    \
        false, key       \
    }
#define LAYER_NORM(epsilon)                      \
    {                                            \
        .epsilon_key = "layer_norm_eps", epsilon \
    }

/* ---- BERT and its kin ------------------------------------------------------------------------ */

#define WORDS "embeddings.word_embeddings"
#define POSITIONS "embeddings.position_embeddings"
#define TYPES "embeddings.token_type_embeddings"
#define NORM "embeddings.LayerNorm"

static const struct embedding BERT_EMBEDDING = {EMBED_TOKENS, WORDS, POSITIONS, TYPES, NORM};
static const struct embedding DISTILBERT_EMBEDDING = {EMBED_TOKENS, WORDS, POSITIONS, NULL, NORM};
static const struct embedding ELECTRA_EMBEDDING = {
    EMBED_TOKENS, WORDS, POSITIONS, TYPES, NORM, .projection = "embeddings_project"};
static const struct embedding ROBERTA_EMBEDDING = {
    EMBED_TOKENS_PAST_PADDING, WORDS, POSITIONS, TYPES, NORM, "pad_token_id"};
static const struct embedding MPNET_EMBEDDING = {EMBED_TOKENS_PAST_PADDING, WORDS, POSITIONS, NULL,
                                                 NORM};

static const struct attention BERT_ATTENTION = {
    {"attention.self.query"},
    {"attention.self.key"},
    {"attention.self.value"},
    {"attention.output.dense"},
    .norm = "attention.output.LayerNorm",
};
static const struct feed_forward BERT_FEED_FORWARD = {
    .gate = {"intermediate.dense"},
    .down = {"output.dense"},
    .activation_key = "hidden_act",
    .activation = "gelu",
    .norm = "output.LayerNorm",
};
static const struct stack BERT_STACK = {"encoder.layer", &BERT_ATTENTION, &BERT_FEED_FORWARD};

static const struct attention DISTILBERT_ATTENTION = {
    {"attention.q_lin"},   {"attention.k_lin"},     {"attention.v_lin"},
    {"attention.out_lin"}, .norm = "sa_layer_norm",
};
static const struct feed_forward DISTILBERT_FEED_FORWARD = {
    .gate = {"ffn.lin1"},
    .down = {"ffn.lin2"},
    .activation_key = "activation",
    .activation = "gelu",
    .norm = "output_layer_norm",
};
static const struct stack DISTILBERT_STACK = {"transformer.layer", &DISTILBERT_ATTENTION,
                                              &DISTILBERT_FEED_FORWARD};

static const struct attention MPNET_ATTENTION = {
    {"attention.attn.q"}, {"attention.attn.k"},          {"attention.attn.v"},
    {"attention.attn.o"}, .norm = "attention.LayerNorm",
};
static const struct stack MPNET_STACK = {"encoder.layer", &MPNET_ATTENTION, &BERT_FEED_FORWARD,
                                         .relative_bias = "encoder.relative_attention_bias"};

static const struct classifier BERT_CLASSIFIER = {
    SUMMARY_FIRST, "classifier", {"pooler.dense"}, .activation = "tanh"};
static const struct classifier DISTILBERT_CLASSIFIER = {
    SUMMARY_FIRST, "classifier", {"pre_classifier"}, .activation = "relu"};
static const struct classifier ROBERTA_CLASSIFIER = {
    SUMMARY_FIRST, "classifier.out_proj", {"classifier.dense"}, .activation = "tanh"};
static const struct classifier ELECTRA_CLASSIFIER = {
    SUMMARY_FIRST, "classifier.out_proj", {"classifier.dense"}, .activation = "gelu"};
static const struct classifier TAGGER = {SUMMARY_NONE, "classifier"};
static const struct classifier SPAN_FINDER = {SUMMARY_NONE, "qa_outputs"};

#define TEXT_HEADS(classifier)                                                          \
    {                                                                                   \
        [HEAD_TEXT] = (classifier), [HEAD_TOKENS] = &TAGGER, [HEAD_SPAN] = &SPAN_FINDER \
    }

static const struct demand BERT_DEMANDS[] = {{"position_embedding_type", "\"absolute\""}, {0}};
static const struct demand MPNET_DEMANDS[] = {{"relative_attention_num_buckets", "32"}, {0}};

/* ---- With rotary positions ------------------------------------------------------------------- */

static const struct embedding MODERNBERT_EMBEDDING = {EMBED_TOKENS, "embeddings.tok_embeddings",
                                                      .norm = "embeddings.norm"};
static const struct attention MODERNBERT_ATTENTION = {
    {"attn.Wqkv", BIAS_IF("attention_bias"), {0, 3}},
    {"attn.Wqkv", BIAS_IF("attention_bias"), {1, 3}},
    {"attn.Wqkv", BIAS_IF("attention_bias"), {2, 3}},
    {"attn.Wo", BIAS_IF("attention_bias")},
    .norm = "attn_norm",
};
static const struct feed_forward MODERNBERT_FEED_FORWARD = {
    {"mlp.Wi", BIAS_IF("mlp_bias"), {0, 2}},
    {"mlp.Wi", BIAS_IF("mlp_bias"), {1, 2}},
    {"mlp.Wo", BIAS_IF("mlp_bias")},
    .activation_key = "hidden_activation",
    .activation = "gelu",
    .norm = "mlp_norm",
};
static const struct stack MODERNBERT_STACK = {
    "layers",
    &MODERNBERT_ATTENTION,
    &MODERNBERT_FEED_FORWARD,
    .norms_first = true,
    .skips_first_norm = true,
    .final_norm = "final_norm",
    .rotation = {"rope_parameters.full_attention.rope_theta|global_rope_theta", 160000},
    .local_rotation = {"rope_parameters.sliding_attention.rope_theta|local_rope_theta", 10000},
};

#define MODERNBERT_HEAD                                                                        \
    "classifier", {"head.dense", BIAS_IF("classifier_bias")}, "classifier_activation", "gelu", \
        "head.norm"

static const struct classifier MODERNBERT_CLASSIFIER = {SUMMARY_BY_KEY, MODERNBERT_HEAD};
static const struct classifier MODERNBERT_TAGGER = {SUMMARY_NONE, MODERNBERT_HEAD};

static const struct demand MODERNBERT_DEMANDS[] = {
    {"rope_parameters.full_attention.rope_type", "\"default\""},
    {"rope_parameters.sliding_attention.rope_type", "\"default\""},
    {"sliding_window"},
    {0},
};

#define THETA "rope_parameters.rope_theta|rope_theta"

static const struct embedding NOMIC_EMBEDDING = {EMBED_TOKENS, WORDS, NULL, TYPES, "emb_ln"};
static const struct attention NOMIC_ATTENTION = {
    {"attn.Wqkv", NO_BIAS, {0, 3}},
    {"attn.Wqkv", NO_BIAS, {1, 3}},
    {"attn.Wqkv", NO_BIAS, {2, 3}},
    {"attn.out_proj", NO_BIAS},
    .norm = "norm1",
};
static const struct feed_forward NOMIC_FEED_FORWARD = {
    {"mlp.fc12", NO_BIAS},          {"mlp.fc11", NO_BIAS}, {"mlp.fc2", NO_BIAS},
    .activation_key = "hidden_act", .activation = "silu",  .norm = "norm2",
};
static const struct stack NOMIC_STACK = {"encoder.layers", &NOMIC_ATTENTION, &NOMIC_FEED_FORWARD,
                                         .rotation = {THETA "|rotary_emb_base", 1000}};

/* The keys of Nomic's own code, which builds more variants than Transformers does. */
static const struct demand NOMIC_DEMANDS[] = {
    {"activation_function", "\"swiglu\""},
    {"causal", "false"},
    {"mlp_fc1_bias", "false"},
    {"mlp_fc2_bias", "false"},
    {"moe_every_n_layers", "0"},
    {"parallel_block", "false"},
    {"prenorm", "false"},
    {"qkv_proj_bias", "false"},
    {"rotary_emb_fraction", "1"},
    {"rotary_emb_interleaved", "false"},
    {"rotary_emb_scale_base"},
    {"rotary_scaling_factor"},
    {"use_rms_norm", "false"},
    {0},
};

static const struct embedding GTE_EMBEDDING = {EMBED_TOKENS, WORDS, NULL, TYPES, NORM};
static const struct attention GTE_ATTENTION = {
    {"attention.qkv_proj", .slice = {0, 3}},
    {"attention.qkv_proj", .slice = {1, 3}},
    {"attention.qkv_proj", .slice = {2, 3}},
    {"attention.o_proj"},
    .norm = "attn_ln",
};
static const struct feed_forward GTE_FEED_FORWARD = {
    {"mlp.up_gate_proj", NO_BIAS, {1, 2}},
    {"mlp.up_gate_proj", NO_BIAS, {0, 2}},
    {"mlp.down_proj"},
    .activation_key = "hidden_act",
    .activation = "gelu",
    .norm = "mlp_ln",
};
static const struct stack GTE_STACK = {"encoder.layer", &GTE_ATTENTION, &GTE_FEED_FORWARD,
                                       .rotation = {THETA, 160000}};

static const struct demand GTE_DEMANDS[] = {
    {"layer_norm_type", "\"layer_norm\""},
    {"logn_attention_scale", "false"},
    {"position_embedding_type", "\"rope\""},
    {0},
};

static const struct embedding QWEN3_EMBEDDING = {EMBED_TOKENS, "embed_tokens"};
static const struct attention QWEN3_ATTENTION = {
    {"self_attn.q_proj", BIAS_IF("attention_bias")},
    {"self_attn.k_proj", BIAS_IF("attention_bias")},
    {"self_attn.v_proj", BIAS_IF("attention_bias")},
    {"self_attn.o_proj", BIAS_IF("attention_bias")},
    .query_norm = "self_attn.q_norm",
    .key_norm = "self_attn.k_norm",
    .norm = "input_layernorm",
    .key_heads_key = "num_key_value_heads",
};
static const struct feed_forward QWEN3_FEED_FORWARD = {
    {"mlp.gate_proj", NO_BIAS},     {"mlp.up_proj", NO_BIAS}, {"mlp.down_proj", NO_BIAS},
    .activation_key = "hidden_act", .activation = "silu",     .norm = "post_attention_layernorm",
};
static const struct stack QWEN3_STACK = {
    "layers",
    &QWEN3_ATTENTION,
    &QWEN3_FEED_FORWARD,
    .norms_first = true,
    .final_norm = "norm",
    .is_causal = true,
    .rotation = {THETA, 10000},
};

static const struct demand QWEN3_DEMANDS[] = {{"use_sliding_window", "false"}, {0}};

/* ---- For pictures ---------------------------------------------------------------------------- */

static const struct embedding VIT_EMBEDDING = {EMBED_PATCHES, .patch_size = 16};
static const struct embedding DINOV2_EMBEDDING = {EMBED_PATCHES_OF_ANY_SIZE, .patch_size = 14};
static const struct embedding DINOV2_REGISTERS_EMBEDDING = {
    EMBED_PATCHES_OF_ANY_SIZE, .registers = "embeddings.register_tokens", .patch_size = 16};

#define VIT_PROJECTIONS                                         \
    {"attention.attention.query", BIAS_UNLESS("qkv_bias")},     \
        {"attention.attention.key", BIAS_UNLESS("qkv_bias")},   \
        {"attention.attention.value", BIAS_UNLESS("qkv_bias")}, \
    {                                                           \
        "attention.output.dense"                                \
    }

static const struct attention VIT_ATTENTION = {VIT_PROJECTIONS, .norm = "layernorm_before"};
static const struct feed_forward VIT_FEED_FORWARD = {
    .gate = {"intermediate.dense"},
    .down = {"output.dense"},
    .activation_key = "hidden_act",
    .activation = "gelu",
    .norm = "layernorm_after",
};
static const struct stack VIT_STACK = {"encoder.layer", &VIT_ATTENTION, &VIT_FEED_FORWARD,
                                       .norms_first = true, .final_norm = "layernorm"};

static const struct attention DINOV2_ATTENTION = {VIT_PROJECTIONS, .norm = "norm1",
                                                  .scale = "layer_scale1.lambda1"};
static const struct feed_forward DINOV2_SWIGLU = {
    {"mlp.weights_in", .slice = {0, 2}},
    {"mlp.weights_in", .slice = {1, 2}},
    {"mlp.weights_out"},
    .activation = "silu",
    .norm = "norm2",
    .scale = "layer_scale2.lambda1",
};
static const struct feed_forward DINOV2_FEED_FORWARD = {
    .gate = {"mlp.fc1"},
    .down = {"mlp.fc2"},
    .activation_key = "hidden_act",
    .activation = "gelu",
    .norm = "norm2",
    .scale = "layer_scale2.lambda1",
    .variant_key = "use_swiglu_ffn",
    .variant = &DINOV2_SWIGLU,
};
static const struct stack DINOV2_STACK = {"encoder.layer", &DINOV2_ATTENTION, &DINOV2_FEED_FORWARD,
                                          .norms_first = true, .final_norm = "layernorm"};

static const struct classifier VIT_CLASSIFIER = {SUMMARY_FIRST, "classifier"};
static const struct classifier DINOV2_CLASSIFIER = {SUMMARY_FIRST_AND_MEAN, "classifier"};

/* ---- The table ------------------------------------------------------------------------------- */

#define ROBERTA                                                       \
    {"roberta."}, &ROBERTA_EMBEDDING, &BERT_STACK, LAYER_NORM(1e-12), \
        TEXT_HEADS(&ROBERTA_CLASSIFIER), BERT_DEMANDS

/* clang-format off */
static const struct architecture ARCHITECTURES[] = {
    {"bert", {"bert."}, &BERT_EMBEDDING, &BERT_STACK, LAYER_NORM(1e-12),
     TEXT_HEADS(&BERT_CLASSIFIER), BERT_DEMANDS},
    {"roberta", ROBERTA},
    {"xlm-roberta", ROBERTA},
    {"camembert", ROBERTA},
    {"electra", {"electra."}, &ELECTRA_EMBEDDING, &BERT_STACK, LAYER_NORM(1e-12),
     TEXT_HEADS(&ELECTRA_CLASSIFIER), BERT_DEMANDS},
    {"distilbert", {"distilbert."}, &DISTILBERT_EMBEDDING, &DISTILBERT_STACK, {.epsilon = 1e-12},
     TEXT_HEADS(&DISTILBERT_CLASSIFIER)},
    {"mpnet", {"mpnet."}, &MPNET_EMBEDDING, &MPNET_STACK, LAYER_NORM(1e-12),
     TEXT_HEADS(&ROBERTA_CLASSIFIER), MPNET_DEMANDS},
    {"modernbert", {"model."}, &MODERNBERT_EMBEDDING, &MODERNBERT_STACK,
     {false, BIAS_IF("norm_bias"), "norm_eps", 1e-5},
     {[HEAD_TEXT] = &MODERNBERT_CLASSIFIER, [HEAD_TOKENS] = &MODERNBERT_TAGGER,
      [HEAD_SPAN] = &MODERNBERT_TAGGER},
     MODERNBERT_DEMANDS},
    {"nomic_bert", {"nomic_bert.", "bert."}, &NOMIC_EMBEDDING, &NOMIC_STACK,
     {.epsilon_key = "layer_norm_eps|layer_norm_epsilon", 1e-12},
     {[HEAD_TEXT] = &BERT_CLASSIFIER, [HEAD_TOKENS] = &TAGGER}, NOMIC_DEMANDS,
     .has_remote_code = true},
    {"gte", {"gte.", "new."}, &GTE_EMBEDDING, &GTE_STACK, LAYER_NORM(1e-12),
     {[HEAD_TEXT] = &BERT_CLASSIFIER, [HEAD_TOKENS] = &TAGGER}, GTE_DEMANDS,
     .has_remote_code = true},
    {"qwen3", {"model."}, &QWEN3_EMBEDDING, &QWEN3_STACK,
     {.is_rms = true, .epsilon_key = "rms_norm_eps", 1e-6}, .demands = QWEN3_DEMANDS},
    {"vit", {"vit."}, &VIT_EMBEDDING, &VIT_STACK, LAYER_NORM(1e-12),
     {[HEAD_IMAGE] = &VIT_CLASSIFIER}},
    {"dinov2", {"dinov2."}, &DINOV2_EMBEDDING, &DINOV2_STACK, LAYER_NORM(1e-6),
     {[HEAD_IMAGE] = &DINOV2_CLASSIFIER}},
    {"dinov2_with_registers", {"dinov2_with_registers."}, &DINOV2_REGISTERS_EMBEDDING,
     &DINOV2_STACK, LAYER_NORM(1e-6), {[HEAD_IMAGE] = &DINOV2_CLASSIFIER}},
};
/* clang-format on */

const struct architecture *architecture_find(const char *type)
{
    for (int i = 0; i < COUNT_OF(ARCHITECTURES); i++)
        if (strcmp(type, ARCHITECTURES[i].type) == 0)
            return &ARCHITECTURES[i];
    return NULL;
}
