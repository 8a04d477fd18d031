/* TensorFlow Serving's gRPC API, whose schema is serving.proto. */
#ifndef INFERD_PROTOCOL_TFSERVING_GRPC_H
#define INFERD_PROTOCOL_TFSERVING_GRPC_H

#include "server/protocol/message.h"
#include "server/protocol/tfserving/examples.h"
#include "server/protocol/tfserving/tfserving.h"

/* Every request has its ModelSpec in this field, as does a task of MultiInference. */
enum { REQUEST_SPEC = 1, RESPONSE_SPEC = 2 };

/* Sets the target from the ModelSpec in `holder`. */
bool v1_grpc_select_from(struct exchange *exchange, struct wire holder);

/* Chooses its signature, and starts the inputs. */
bool v1_grpc_choose(struct exchange *exchange, struct wire holder);

/* The model, version and signature that answered. */
void v1_grpc_put_spec(struct exchange *exchange, struct wire_writer *writer, int number);

/* grpc_predict.c */
handler v1_grpc_read_predict, v1_grpc_write_predictions;

/* grpc_examples.c */
handler v1_grpc_read_classify, v1_grpc_write_classes;
handler v1_grpc_read_regress, v1_grpc_write_regression;
handler v1_grpc_select_tasks, v1_grpc_read_task, v1_grpc_write_task;

/* features.c: gives a model that parses no Examples their features, as inputs by name. */
bool features_give(struct exchange *exchange, const struct example_list *list);

#endif
