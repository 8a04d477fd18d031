#include "engine/graph/datum.h"

void datum_drop(struct workspace *workspace, struct tensor *datum)
{
    if (datum->dtype == DTYPE_SEQUENCE && datum->data && !blob_is_shared(datum->data)) {
        struct sequence *sequence = datum->data;
        for (int64_t i = 0; i < sequence->count; i++)
            datum_drop(workspace, &sequence->items[i]);
    }
    workspace_drop(workspace, datum->data);
    datum->data = NULL;
}
