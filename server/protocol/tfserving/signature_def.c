#include "server/protocol/tfserving/signature_def.h"

static bool name_tensors(struct exchange *exchange, struct tensor_infos *infos)
{
    const char **names = exchange_new(exchange, const char *, infos->ports.count);
    for (int i = 0; names && i < infos->ports.count; i++)
        names[i] = infos->ports.items[i].name;
    infos->names = names;
    return names != NULL;
}

bool signature_def_of(struct exchange *exchange, const struct signature *signature,
                      struct signature_def *def)
{
    def->method_name = "tensorflow/serving/predict";
    return outputs_list_ports(exchange, &signature->pipeline, &def->inputs.ports,
                              &def->outputs.ports) &&
           name_tensors(exchange, &def->inputs) && name_tensors(exchange, &def->outputs);
}
