"""Ten times the models, ports, nodes, rows or text costs at most twenty times the CPU.

Valgrind counts the instructions of each function, so a search inside a loop shows long before it
is slow, and a busy machine changes nothing. A sanitized program cannot run under it, and is timed.
"""

import os
import resource
import shutil
import signal
import subprocess
from collections import Counter
from functools import cache

import graphs
import numpy as np
import onnx
import pytest
import tokenizer_checks
from harness import INFERD, Server, fake_gpus, wait_for
from tiny_tokenizers import KINDS, train

FACTOR, MOST_GROWTH = 10, 20

# Under these, a cost may be mere chance, such as that of a table that doubles.
LEAST_INSTRUCTIONS, LEAST_SECONDS = 200_000, 0.02

ROW = np.float32([[1, 2]])


def listed(pattern, count):
    """The pattern for each i, where j is the next."""
    return [pattern.format(i=i, j=i + 1) for i in range(count)]


def each(pattern, count):
    return " ".join(listed(pattern, count))


def joined(pattern, count):
    return ", ".join(listed(pattern, count))


def constants(count, shape=(2,)):
    return {f"k{i}": np.full(shape, 1 + i / 4096, "f") for i in range(count)}


def network(body, x="float[N,2]", y="float[N,M]", **weights):
    proto = graphs.model(f"({x} x) => ({y} y) {{ {body} }}", **weights)
    proto.graph.doc_string = " " * 4096  # a smaller graph would be read by a shorter way
    return proto


def chain(link, count, **more):
    """Each link makes v{j} of v{i}."""
    return network(f"v0 = Neg(x) {each(link, count)} y = Neg(v{count})", **more)


def fan(branch, count, join="Concat<axis=1>", **more):
    """Each branch makes v{i}, and all of those are alive at once."""
    return network(f"{each(branch, count)} y = {join}({joined('v{i}', count)})", **more)


def captures(count):
    body = f"() => (float[N,M] r) {{ r = Concat<axis=1>({joined('v{i}', count)}) }}"
    choice = f"y = If(c) <then_branch = a {body}, else_branch = b {body}>"
    made = each("v{i} = Add(x, k{i})", count)
    return network(f"{made} {IS_POSITIVE} {choice}", **constants(count))


def carried(count):
    before, after = joined("float[N,2] a{i}", count), joined("float[N,2] b{i}", count)
    body = f"(int64 i, bool c, {before}) => (bool d, {after})"
    body += f" {{ d = Identity(c) {each('b{i} = Neg(a{i})', count)} }}"
    values = joined("v{i}", count)
    loop = f"{values} = Loop(two, , {joined('x', count)}) <body = b {body}>"
    return network(f"{loop} y = Concat<axis=1>({values})", two=np.int64(2))


def functions(count):
    proto = chain("v{j} = own.f{i}(v{i})", count)
    proto.opset_import.add(domain="own", version=1)
    text = '<domain: "own", opset_import: ["" : 17]> f{i} (a) => (b) {{ b = Sin(a) }}'
    proto.functions.extend(map(onnx.parser.parse_function, listed(text, count)))
    return proto


def weights_as_inputs(count):
    proto = chain("v{j} = Mul(v{i}, k{i})", count, **constants(count))
    for name in constants(count):
        proto.graph.input.append(onnx.helper.make_tensor_value_info(name, 1, [2]))
    return proto


def views_as_outputs(count):
    proto = chain("v{j} = Flatten(v{i})", count)
    for name in listed("v{j}", count):
        proto.graph.output.append(onnx.helper.make_tensor_value_info(name, 1, ["N", 2]))
    return proto


IS_POSITIVE = "top = ReduceMax<keepdims=0>(x) c = Cast<to=9>(top)"
BRANCH = "() => (float[N,2] r{i}) {{ r{i} = Sin(v{i}) }}"
IF = f"v{{j}} = If(c) <then_branch = a {BRANCH}, else_branch = b {BRANCH}>"
IMAGE = {"x": "float[N,2,1,1]", "y": "float[N,M,1,1]"}
HALVES = {"x": "float16[N,2]", "y": "float16[N,M]"}
SQUARE = np.eye(2, dtype="f")

GRAPHS = {
    "chain": weights_as_inputs,
    "views": views_as_outputs,
    "functions": functions,
    "carried": lambda n: carried(n // 2),
    "layers": lambda n: chain("m{i} = MatMul(v{i}, w) v{j} = Relu(m{i})", n // 2, w=SQUARE),
    "transposes": lambda n: chain("v{j} = Transpose<perm=[1,0]>(v{i})", n),
    "folded": lambda n: network(
        f"{each('v{j} = Add(v{i}, k)', n)} y = Add(x, v{n})", v0=ROW[0], k=ROW[0]
    ),
    "fan": lambda n: fan("v{i} = Add(x, k{i})", n, **constants(n)),
    "fan_of_chains": lambda n: fan(
        "a{i} = Add(x, k{i}) v{i} = Relu(a{i})", n // 2, "Sum", **constants(n // 2)
    ),
    "duplicates": lambda n: fan("v{i} = Sin(x)", n),
    "halves": lambda n: fan("v{i} = Sin(x)", n // 2, **HALVES),
    "convolutions": lambda n: fan(
        "v{i} = Conv(x, k{i})", n // 2, **IMAGE, **constants(n // 2, (2, 2, 1, 1))
    ),
    "split": lambda n: network(
        f"t = Tile(x, r) {joined('v{i}', n)} = Split<axis=1>(t) "
        f"y = Concat<axis=1>({joined('v{i}', n)})",
        r=np.int64([1, n]),
    ),
    "stages": lambda n: chain(
        "z{i} = NonZero(v{i}) v{j} = Cast<to=1>(z{i})", n // 2, y="float[A,B]"
    ),
    "ifs": lambda n: network(f"{IS_POSITIVE} v0 = Neg(x) {each(IF, n // 2)} y = Neg(v{n // 2})"),
    "captures": captures,
}


def nodes(folder, count):
    for name, make in GRAPHS.items():
        config = {"precision": "bf16"} if name == "ifs" else None
        graphs.save(folder, name, make(count), config=config)

    def use(server):
        for name in GRAPHS:
            x = {"halves": ROW.astype("f2"), "convolutions": ROW[..., None, None]}.get(name, ROW)
            server.infer(name, {"x": x})
        for name in ("fan", "layers"):
            succeed(server.post(f"/v1/models/{name}:profile", {"instances": ROW.tolist()}))

    return use


def nodes_on_a_gpu(folder, count):
    names = ("fan", "layers")
    for name in names:
        graphs.save(folder, name, GRAPHS[name](count), config={"devices": ["gpu:0"]})
    return lambda server: [server.infer(name, {"x": ROW}) for name in names * 3]


def ports(folder, count):
    signature = f"({joined('float[N,2] x{i}', count)}) => ({joined('float[N,2] y{i}', count)})"
    graphs.save(folder, "net", graphs.model(f"{signature} {{ {each('y{i} = Neg(x{i})', count)} }}"))
    inputs, outputs = listed("x{i}", count), listed("y{i}", count)

    def use(server):
        assert len(server.infer("net", dict.fromkeys(inputs, ROW))) == count
        assert len(server.predict("net", [dict.fromkeys(inputs, [1, 2])])[0]) == count
        succeed(server.post("/v1/models/net:predict", {"inputs": dict.fromkeys(inputs, [[1, 2]])}))
        tensor = {"datatype": "FP32", "shape": [1, 2], "data": [1, 2]}
        body = {
            "inputs": [{"name": name, **tensor} for name in reversed(inputs)],
            "outputs": [{"name": name} for name in reversed(outputs)],
        }
        succeed(server.post("/v2/models/net/infer", body))
        for path in ("/v1/models/net/metadata", "/v2/models/net", "/v2/models/net/config"):
            succeed(server.get(path))

    return use


def rows(folder, count):
    graphs.save(folder, "net", graphs.mlp(2, 3), labels="abc")
    pair = "(float[N,2] a, float[N,2] b) => (float[N,2] y, float[N,2] z)"
    graphs.save(folder, "pair", graphs.model(pair + "{ y = Add(a, b) z = Sub(a, b) }"))
    x = ROW.repeat(count, 0)

    def use(server):
        assert len(server.infer("net", {"x": x})["y"]) == count
        assert len(server.predict("net", x.tolist())) == count
        assert len(server.predict("pair", [{"a": [1, 2], "b": [3, 4]}] * count)) == count
        succeed(server.post("/v1/models/net:classify", {"examples": [{"x": [1, 2]}] * count}))
        tensor = {"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.tolist()}
        succeed(server.post("/v2/models/net/infer", {"inputs": [tensor]}))

    return use


def texts(folder, count):
    """One word, gap or run of marks may be as long as the text."""
    for kind in KINDS:
        tokenizer_checks.save(folder, kind, {"tokenizer.json": train(kind).to_str()})
    runs = [run * count for run in ("a", " ", "\u0301\u0323", " <mask>")]
    return lambda server: [tokenizer_checks.tokenize(server, kind, runs) for kind in KINDS]


def models(folder, count):
    names, proto = listed("net{i}", count), graphs.scale(2)
    for name in names:
        graphs.save(folder, name, proto)
    for version in range(count // 2):
        graphs.save(folder, "many", proto, version, {"version_policy": "all"})

    def use(server):
        for name in names + listed("many/versions/{i}", count // 2):
            server.predict(name, [[1]])
        for path in ("/metrics", "/v1/models", "/v2/models/stats"):
            succeed(server.get(path))
        succeed(server.post("/v2/repository/index"))

    return use


def reloads(folder, count):
    """Half of the models get a new version and the rest are removed, all between two polls."""
    names, proto = listed("net{i}", count), graphs.scale(2)
    for name in names:
        graphs.save(folder, name, proto)

    def use(server):
        server.process.send_signal(signal.SIGSTOP)
        for name in sorted(names)[count // 2 :]:
            graphs.save(folder, name, proto, version=2)
        for name in sorted(names)[: count // 2]:
            shutil.rmtree(folder / name)
        server.process.send_signal(signal.SIGCONT)
        wait_for(lambda: server.log.count(" version 1\n") == count, "all to be unloaded")

    return use


def succeed(reply):
    assert reply.status == 200, reply.body


def play(scene, folder, count, wrapper=()):
    """The whole life of a server, from loading the scene's models to freeing them."""
    folder.mkdir(parents=True)
    use = scene(folder, count)
    flags = ("--poll-ms", 400 if scene is reloads else 0, "--cores", min(os.sched_getaffinity(0)))
    env = {**fake_gpus(), "INFERD_EMULATE": "1"}
    with Server(folder, *flags, wrapper=wrapper, env=env) as server:
        use(server)


@cache
def symbols():
    """The program's own, and with their versions those that it takes from libraries."""
    listing = subprocess.run(["nm", INFERD], capture_output=True, text=True, check=True).stdout
    return {line.split()[-1] for line in listing.splitlines()}


def instructions(scene, folder, count):
    """By function of ours, with the libraries' as one."""
    report = folder.with_suffix(".counts")
    options = ("-q", "--tool=cachegrind", "--cache-sim=no", f"--cachegrind-out-file={report}")
    play(scene, folder, count, ("valgrind", *options))
    counts = Counter()
    for line in report.read_text().splitlines():
        if line.startswith("fn="):
            function = line[3:] if line[3:] in symbols() else "libraries"
        elif line[0].isdigit():
            counts[function] += int(line.split()[1])
    return counts


def cpu_seconds(scene, folder, count):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    play(scene, folder, count)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def counted_excess(scene, folder, count):
    small, large = (instructions(scene, folder / str(n), n) for n in (count, FACTOR * count))
    assert small["model_load"] > 0
    return {
        function: (small[function], total)
        for function, total in large.items()
        if total > max(LEAST_INSTRUCTIONS, MOST_GROWTH * small[function])
    }


def timed_excess(scene, folder, count):
    fixed, small, large = (
        cpu_seconds(scene, folder / str(n), n) for n in (2, count, FACTOR * count)
    )
    small, large = small - fixed, large - fixed
    return {"seconds": (small, large)} if large > MOST_GROWTH * max(small, LEAST_SECONDS) else {}


@pytest.mark.parametrize(
    "scene, count",
    [
        (nodes, 100),
        (nodes_on_a_gpu, 100),
        (ports, 100),
        (rows, 1000),
        (texts, 500),
        (models, 40),
        (reloads, 40),
    ],
)
def test_cost_grows_in_proportion(tmp_path, scene, count):
    """A stall may add a poll, or time, to an attempt. A search inside a loop spoils them all."""
    is_sanitized = {"__asan_init", "__tsan_init"} & symbols()
    measure = timed_excess if is_sanitized else counted_excess
    for attempt in range(3):
        if not (excess := measure(scene, tmp_path / str(attempt), count)):
            return
    pytest.fail(f"from {count} to {FACTOR * count}: {excess}")
