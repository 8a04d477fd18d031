/* How a model's scores become classes: which output, what is applied to it, and the names. */
#ifndef INFERD_REPOSITORY_CLASSIFY_H
#define INFERD_REPOSITORY_CLASSIFY_H

#include "server/common/config.h"

enum score_activation { SCORES_SOFTMAX, SCORES_SIGMOID, SCORES_AS_THEY_ARE, SCORES_AUTO };

enum { NO_LABEL_OFFSET = -1 };

struct classify_config {
    int output, regress_output; /* indexes of the model's outputs */
    int top_k;
    enum score_activation activation; /* once bound, SCORES_AUTO means that they are logits */
    int64_t label_offset;             /* the class of the first label, or NO_LABEL_OFFSET */
};

bool classify_config_read(struct config_value block, struct classify_config *classify,
                          struct error *error);

/* Settles what the block leaves open. `labels_path` is for messages, and NULL if there is none. */
bool classify_config_bind(struct config_value block, const struct model_info *info,
                          const struct string_list *labels, const char *labels_path,
                          struct classify_config *classify, struct text *warnings,
                          struct error *error);

/* Whether at most one axis after the first is free, or longer than 1. */
bool has_one_class_axis(const struct shape *scores);

/* Whether a row of `width` scores is one number that decides between two labels. */
bool is_two_way_score(const struct string_list *labels, int64_t width);

/* NULL if a class has no label, or if it is not known how the labels line up with the classes. */
const char *classify_label(const struct classify_config *classify, const struct string_list *labels,
                           int64_t class, int64_t class_count);

#endif
