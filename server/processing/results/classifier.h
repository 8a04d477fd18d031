/* How a model's scores become classes: which output, what is applied to it, and the names. */
#ifndef INFERD_PROCESSING_CLASSIFIER_H
#define INFERD_PROCESSING_CLASSIFIER_H

#include "server/processing/processor.h"
#include "server/processing/results/results.h"

enum { NO_LABEL_OFFSET = -1 };

struct classifier {
    int top_k;
    enum score_activation activation; /* once bound, SCORES_AUTO means that they are logits */
    int64_t label_offset;             /* the class of the first label, or NO_LABEL_OFFSET */

    /* Set when it is bound. */
    int output, regress_output; /* among the pipeline's outputs */
    struct string_list labels;
};

bool classifier_read(struct config_value block, struct classifier *classifier, struct error *error);

/* Settles what the block leaves open, and checks the labels against the model. */
bool classifier_bind(struct config_value block, struct classifier *classifier,
                     const struct binding *binding);

/* Whether at most one axis after the first is free, or longer than 1. */
bool has_one_class_axis(const struct shape *scores);

/* The scores in a row of an output, or 0 if that is not known. A free lone axis is the rows. */
int64_t count_scores(const struct port *port);

/* Whether a row of `width` scores is one number that decides between two labels. */
bool classifier_is_two_way(const struct classifier *classifier, int64_t width);

/* NULL if a class has no label, or if it is not known how the labels line up with the classes. */
const char *classifier_label(const struct classifier *classifier, int64_t class,
                             int64_t class_count);

/* Why an output that `is_ranked` gives no classes. It takes the output's name. */
#define RANKED_REASON                                                                            \
    "the model has ranked output '%s' itself, as TopK and ArgMax do, so a place in it is not a " \
    "class; use :predict, or name an output with a score for each class in classify.output"

#endif
