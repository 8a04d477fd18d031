"""What the status page is served from. tests/page drives it in a browser."""

import graphs
from harness import ROOT

PAGE = ROOT / "server" / "protocol" / "admin" / "page"


def test_the_page_needs_no_key_but_its_data_does(serve, tmp_path):
    (tmp_path / "key").write_text("secret")
    server = serve(ROOT / "models" / "digits", "--api-key-file", tmp_path / "key")
    types = {
        ".html": "text/html",
        ".css": "text/css",
        ".js": "text/javascript",
        ".svg": "image/svg",
    }
    for file in PAGE.iterdir():
        reply = server.get("/" if file.name == "index.html" else f"/page/{file.name}")
        assert (reply.status, reply.body) == (200, file.read_bytes())
        assert reply.headers["Content-Type"].startswith(types[file.suffix])
        policy = reply.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy
    assert server.get("/page/other.js").status == 404
    assert server.get("/status.json").status == 401
    assert server.get("/status.json", headers={"Authorization": "Bearer secret"}).status == 200


def test_the_status_describes_each_version(serve, tmp_path):
    graphs.save(tmp_path, "net", graphs.scale(2))
    graphs.save(tmp_path, "net", b"this is no model", 2)
    grey = graphs.model("(uint8[N,8,8,1] x) => (uint8[N,8,8,1] y) { y = Identity(x) }")
    graphs.save(tmp_path, "raw", grey)
    status = serve(tmp_path).get("/status.json").json()
    broken, net, raw = status["models"]
    assert status["state"] == "ready"
    assert (broken["version"], broken["state"]) == (2, "failed") and broken["error"]
    assert (net["state"], net["devices"], net["error"]) == ("ready", ["cpu:0"], "")
    assert net["inputs"] == [{"name": "x", "datatype": "FP32", "shape": ["N", "W"]}]
    assert net["batching"]["mode"] == "merged" and "image" not in net
    levels = {"bgr": False, "scale": 1, "mean": [0, 0, 0], "std": [1, 1, 1]}
    assert raw["image"] == {"input": "x", "layout": "nhwc", **levels}
