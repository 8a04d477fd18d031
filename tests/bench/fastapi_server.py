"""The usual Python server, at its fastest. Its arguments are MODEL SOCKET_FD NAME.

Its one route is a coroutine with no pydantic model, on uvloop and httptools, and logs nothing.
"""

import socket
import sys

import numpy as np
import onnxruntime
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
names = [output.name for output in session.get_outputs()]
DATATYPES = {np.dtype(np.float32): "FP32", np.dtype(np.int64): "INT64"}
app = FastAPI()


@app.post(f"/v2/models/{sys.argv[3]}/infer")
async def infer(request: Request) -> JSONResponse:
    (x,) = (await request.json())["inputs"]
    results = session.run(names, {x["name"]: np.array(x["data"], np.float32).reshape(x["shape"])})
    outputs = [
        {"name": name, "datatype": DATATYPES[y.dtype], "shape": y.shape, "data": y.ravel().tolist()}
        for name, y in zip(names, results, strict=True)
    ]
    return JSONResponse({"model_name": sys.argv[3], "outputs": outputs})


config = uvicorn.Config(app, loop="uvloop", http="httptools", log_level="error", access_log=False)
uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[2]))])
