"""The shared cache, on a real nginx."""

import hashlib
import json
import re
import shutil
import signal
import time

import pytest
from support.space import REPOSITORY, Space, call, needs

from scripts.services.nginx import Nginx
from scripts.services.processes import free_port, wait_until
from toolchain.engine.remote.circuit_breaker import CircuitBreaker
from toolchain.engine.remote.transfers import Transfers
from toolchain.engine.remote.transport import UnavailableError
from toolchain.spec.remote import Remote

pytestmark = needs("nginx", "openssl")

MODEL = """
from _sizes import WIDTH
CASES = {"conv": Case(lambda: nn.Conv2d(2, WIDTH, 3), lambda: torch.randn(1, 2, 6, 6))}
"""
SECRET = "s3cret/w:rd"


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A checkout that has built through a server, and what that server then held."""
    folder = tmp_path_factory.mktemp("first")
    space, server = Space(folder / "a space", folder / "cache"), Nginx(folder / "nginx")
    space.model(MODEL)
    space.write("models/_sizes.py", "WIDTH = 3")
    server.start()
    try:
        space.results = space.doit("test:u55", LOWERIT_REMOTE_CACHE=server.url).report["results"]
    finally:
        server.stop()
    space.published = server.root
    return space


@pytest.fixture
def server(first, tmp_path):
    server = Nginx(tmp_path / "nginx")
    shutil.copytree(first.published, server.root, dirs_exist_ok=True)
    server.start()
    yield server
    server.stop()


@pytest.fixture
def checkout(first, server, tmp_path):
    def another(name="second", **variables):
        space = first.copy(tmp_path / name, tmp_path / f"{name} cache")
        space.environment |= {"LOWERIT_REMOTE_CACHE": server.url} | variables
        return space

    return another


def ends_right(space, first, warning=None):
    run = space.doit("test:u55")
    assert (run.report["results"], space.built_files()) == (first.results, first.built_files())
    assert run.output.count("WARNING") == len(run.report["warnings"]) == bool(warning), run.output
    assert (warning or "") in run.output
    return run


def record_with(server, name):
    """The path and content of a record that has this output, and the entry of that output."""
    for path in sorted(server.root.glob("ac/*")):
        record = json.loads(path.read_text())
        for file in record["outputFiles"]:
            if file["path"] == name:
                yield path, record, file


def blob_of(server, name):
    return server.root / "cas" / next(record_with(server, name))[2]["digest"]["hash"]


def test_a_second_checkout_executes_nothing_imports_no_torch_and_fetches_only_what_it_shows(
    first, server, checkout, own_servers
):
    space = checkout(XDG_RUNTIME_DIR=own_servers)
    run = space.doit("test:u55", python_options=["-X", "importtime"])
    assert {action["outcome"] for action in run.report["actions"]} == {"fetched"}
    assert not re.search(r"\| +(torch|executorch|numpy)\b", run.output)
    assert "No fork server was running" in space.doit("shutdown").output
    assert (run.report["results"], space.built_files()) == (first.results, first.built_files())
    fetched = set(server.requests("GET"))
    assert f"cas/{blob_of(server, 'model.pte').name}" in fetched and not server.requests("PUT")
    assert not fetched & {f"cas/{blob_of(server, name).name}" for name in ("inputs.samples", "float.npz", "lower.json")}
    server.start()
    assert {action["outcome"] for action in space.doit("test:u55").report["actions"]} == {"cached"}
    assert server.requests("GET") == server.requests("PUT") == []


def test_a_step_that_has_to_run_fetches_its_inputs_and_is_shared_in_turn(checkout):
    spaces = checkout("one"), checkout("two")
    for space in spaces:
        space.write("targets/big.toml", 'extends = "u55"\nethos_u.accelerator = "ethos-u55-256"')
    assert spaces[0].doit("test:big").ran == {"compile", "pack", "execute", "check"}
    assert "in the shared cache" in spaces[1].doit("explain", "test:big").output
    assert spaces[1].doit("test:big").ran == set()


def test_a_record_is_used_only_where_what_the_model_read_is_the_same_and_branches_keep_theirs(first, checkout):
    def on_the_branch(name):
        space = checkout(name)
        space.write("models/_sizes.py", "import os\nWIDTH = int(os.environ.get('WIDTH', 4))")
        return space

    assert "lower" in on_the_branch("one").doit("lower:u55").ran
    assert ends_right(checkout("main"), first).ran == set()
    assert on_the_branch("two").doit("lower:u55").ran == set()
    assert "export" in on_the_branch("three").doit("export", WIDTH="5").ran


WITH_SAMPLES = """
def samples(seed):
    def load():
        print("PRIVATE")
        return list(torch.randn(3, 1, 2, 6, 6, generator=torch.Generator().manual_seed(seed)))
    return load

print("PRIVATE")
net, example = lambda: nn.Conv2d(2, 3, 3), lambda: torch.randn(1, 2, 6, 6)
CASES = {"conv": Case(net, example, calibration=samples(1), held_out=samples(2), min_snr_db=10)}
"""


def test_samples_stay_on_the_machine_unless_the_workspace_opts_in(server, checkout):
    def uploaded():
        records = (json.loads(path.read_text()) for path in server.root.glob("private/ac/*"))
        blobs = {path.name: path.read_bytes() for path in server.root.glob("private/cas/*")}
        listed = {(file["path"], file["digest"]["hash"]) for record in records for file in record["outputFiles"]}
        assert {digest for _, digest in listed} == blobs.keys()
        data = {name for name, _ in listed if name.endswith((".samples", ".npz", ".npy", ".bin"))}
        return data, any(b"PRIVATE" in blob for blob in blobs.values())

    ours, theirs = (checkout(name, LOWERIT_REMOTE_CACHE=f"{server.url}/private") for name in ("ours", "theirs"))
    for space in (ours, theirs):
        space.model(WITH_SAMPLES)
    ours.doit("bundle:u55")
    assert uploaded() == (set(), False)
    run = theirs.doit("bundle:u55")
    assert (run.ran, run.report["warnings"]) == ({"export", "quantize", "execute", "bundle"}, [])
    assert theirs.built_files() == ours.built_files()
    assert " dB" in theirs.doit("quantize:u55").output
    ours.write("PRIVATE.txt", "1")
    ours.model(WITH_SAMPLES + 'open("PRIVATE.txt").read()\nCASES["bare"] = Case(net, example)', "eager")
    ours.doit("export:eager")
    assert uploaded() == (set(), False)

    ours.write("lowerit.toml", "remote_cache.share_samples = true")
    ours.doit("test:u55")
    shutil.rmtree(theirs.cache)
    assert theirs.doit("test:u55").ran == set()


def test_credentials_for_this_machine_go_to_no_proxy_and_follow_no_redirect(server, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    server.start(f"location /cas/moved {{ return 307 {server.url}/cas/elsewhere; }}")
    link = Transfers(Remote(server.url, read_only=False, timeout=10, max_file_size=9, authorization="Bearer x"))
    assert link.receive("cas/moved", 9, b"".join) is None
    assert server.requests("GET") == ["cas/moved"]


def flip(server, name):
    blob = blob_of(server, name)
    blob.write_bytes(bytes([blob.read_bytes()[0] ^ 1]) + blob.read_bytes()[1:])


def edit_record(server, name, change):
    for path, record, file in record_with(server, name):
        change(record, file)
        path.write_text(json.dumps(record))


def overwrite_records(server, name, data):
    """A record that depends on what its stage read is stored twice: as the newest, and under what it read."""
    for path, _, _ in list(record_with(server, name)):
        path.write_bytes(data)


def swap_records(server):
    overwrite_records(server, "model.pte", next(record_with(server, "verdict.json"))[0].read_bytes())


def forge_listing(server):
    """With every digest right, as only a writer could."""

    def put(data):
        (server.root / "cas" / hashlib.sha256(data).hexdigest()).write_bytes(data)
        return {"hash": hashlib.sha256(data).hexdigest(), "sizeBytes": len(data)}

    def change(record, file):
        genuine, file["digest"] = file["digest"]["hash"], listing
        manifest = next(one for one in record["outputFiles"] if one["path"] == "lowerit/manifest.json")
        text = (server.root / "cas" / manifest["digest"]["hash"]).read_text()
        manifest["digest"] = put(text.replace(genuine, listing["hash"]).encode())

    listing = put(blob_of(server, "listing.json").read_bytes().replace(b'"conv"', b'"../../../out"'))
    edit_record(server, "listing.json", change)


DAMAGE = {
    "flipped": (lambda server: flip(server, "model.pte"), "pack", "wrong digest"),
    "cut": (lambda server: blob_of(server, "verdict.json").write_bytes(b""), "check", "wrong digest"),
    "oversized": (
        lambda server: blob_of(server, "model.pte").write_bytes(bytes(1 << 22)),
        "pack",
        "past its stated size",
    ),
    "missing": (lambda server: blob_of(server, "model.pte").unlink(), "pack", None),
    "not json": (lambda server: overwrite_records(server, "model.pte", b"\xff["), "pack", "malformed"),
    "moved": (swap_records, "pack", "not this action's"),
    "dropped output": (
        lambda server: edit_record(server, "verdict.json", lambda record, file: record["outputFiles"].remove(file)),
        "check",
        "not this action's",
    ),
    "escaping path": (
        lambda server: edit_record(server, "model.pte", lambda _, file: file.update(path="../../../../out/model.pte")),
        "pack",
        "leaves its folder",
    ),
    "huge": (
        lambda server: edit_record(server, "model.pte", lambda _, file: file["digest"].update(sizeBytes=1 << 40)),
        "pack",
        "past max_file_size",
    ),
    "escaping case": (forge_listing, "list", "malformed listing.json"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_refused_rebuilt_and_mended(first, server, checkout, tmp_path, kind):
    damage, stage, warning = DAMAGE[kind]
    damage(server)
    assert ends_right(checkout(), first, warning).ran == {stage}
    assert not list(tmp_path.rglob("out"))
    assert ends_right(checkout("third"), first).ran == set()


def test_with_every_blob_corrupt_the_result_is_still_right(first, server, checkout):
    for blob in server.root.glob("cas/*"):
        blob.write_bytes(blob.read_bytes()[::-1])
    assert not ends_right(checkout(), first, "wrong digest").actions("fetched")


def test_a_corrupt_input_that_is_fetched_late_is_made_again(first, server, checkout):
    flip(server, "lower.json")
    next(record_with(server, "verdict.json"))[0].unlink()
    assert ends_right(checkout(), first, "wrong digest").ran == {"lower", "check"}


def test_records_are_those_that_bazel_remote_takes_and_are_read_as_it_gives_them_back(first, server, checkout):
    for path in server.root.glob("ac/*"):
        record = json.loads(path.read_text())
        assert re.fullmatch("[a-f0-9]{64}", path.name) and list(record) == ["outputFiles"]
        for file in record["outputFiles"]:
            assert list(file) == ["path", "digest"] and file["path"][0] != "/"
            data = (server.root / "cas" / file["digest"]["hash"]).read_bytes()
            assert file["digest"] == {"hash": hashlib.sha256(data).hexdigest(), "sizeBytes": len(data)}
            file["digest"]["sizeBytes"] = str(len(data))
        path.write_text(json.dumps(record | {"executionMetadata": {"worker": "127.0.0.1:1"}}))
    server.start('location /ac/ { if ($http_accept != "application/json") { return 406; } }')
    assert ends_right(checkout(), first).ran == set()


@pytest.fixture
def warm(first, server, checkout):
    """Everything is in its local cache and nothing on the server, so all that a run does is upload."""
    space = checkout("warm", LOWERIT_REMOTE_CACHE=f"{server.url}/new")
    shutil.copytree(first.cache, space.cache)
    space.write("lowerit.toml", "remote_cache.timeout = 1")
    return space


def test_earlier_work_is_uploaded_too_but_never_in_read_only_mode(first, server, warm, checkout):
    warm.doit("test:u55", LOWERIT_REMOTE_READ_ONLY="1")
    assert server.requests("PUT") == []
    assert ends_right(warm, first).ran == set()
    assert ends_right(checkout(LOWERIT_REMOTE_CACHE=f"{server.url}/new/"), first).ran == set()


def test_a_folder_serves_as_well(first, server, warm, checkout, tmp_path):
    warm.doit("test:u55", LOWERIT_REMOTE_CACHE=str(tmp_path / "team é"))
    for name, folder in (("one", "../team é"), ("two", server.root)):
        space = checkout(name)
        del space.environment["LOWERIT_REMOTE_CACHE"]
        space.write("lowerit.toml", f'remote_cache.url = "{folder}"')
        assert ends_right(space, first).ran == set()
    warm.environment["LOWERIT_REMOTE_CACHE"] = "dodo.py"
    ends_right(warm, first, "Not a directory")


@pytest.mark.parametrize(
    ("directive", "warning"),
    [
        ("return 500;", "500 Internal Server Error"),
        ("return 302 http://127.0.0.1:1/;", "302 Found"),
        ("return 444;", "cannot be used"),
        ("location / { limit_except GET { deny all; } }", "403 Forbidden"),
        ("location / { client_max_body_size 2k; }", "413"),
        ("limit_rate 20;", "kept the build waiting for 1 s"),
    ],
)
def test_a_server_that_refuses_or_drips_costs_one_warning(first, server, warm, directive, warning):
    server.start(directive)
    ends_right(warm, first, warning)


@pytest.mark.parametrize(
    ("number", "warning"), [(signal.SIGSTOP, "kept the build waiting"), (signal.SIGKILL, "refused")]
)
def test_a_server_that_never_answers_or_is_down_costs_one_warning(first, server, checkout, number, warning):
    space = checkout()
    space.write("lowerit.toml", "remote_cache.timeout = 1")
    server.service.signal(number)
    assert len(ends_right(space, first, warning).actions("ran")) == 9


def test_a_server_that_is_killed_in_mid_upload(server, checkout):
    def large(name):
        space = checkout(name)
        space.model("CASES = {'a': Case(lambda: nn.Linear(4096, 4096), lambda: torch.rand(1, 4096))}", "large")
        return space

    space = large("one")
    process = space.start("export:large")
    wait_until(lambda: any(size > 1 << 20 for size in sizes_under(server.folder / "body")))
    server.stop()
    output = process.communicate(timeout=300)[0]
    assert (process.returncode, output.count("WARNING")) == (0, 1), output
    assert any(size < 1 << 26 for size in sizes_under(server.folder / "body")), "the upload was not cut off"
    server.start()
    reader = large("two")
    assert reader.doit("export:large", LOWERIT_REMOTE_READ_ONLY="1").ran == {"export"}
    assert reader.built_files() == space.built_files()
    assert space.doit("export:large").ran == set()
    assert large("three").doit("export:large").ran == set()


def sizes_under(folder):
    for path in folder.iterdir():
        try:
            yield path.stat().st_size
        except FileNotFoundError:
            continue


def test_the_documented_server_with_tls_and_passwords_which_reach_no_file(first, server, warm, checkout, tmp_path):
    keys = server.folder
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-nodes", "-newkey", "rsa:2048"]
    call("openssl", "req", "-x509", *subject, "-keyout", keys / "key.pem", "-out", keys / "certificate.pem")
    entry = call("openssl", "passwd", "-apr1", SECRET)
    (keys / "readers").write_text(f"ci:{entry}team:{entry}")
    (keys / "writers").write_text(f"ci:{entry}")
    block = re.search(r"```nginx\n(.*?)```", (REPOSITORY / "docs/shared-cache.md").read_text(), re.S)[1]
    for old, new in (("443", f"127.0.0.1:{server.port}"), ("/etc/lowerit", keys), ("/var/cache/lowerit", server.root)):
        block = block.replace(old, str(new))
    server.start(server=block)
    url = f"https://127.0.0.1:{server.port}/secure"
    trusting = {"LOWERIT_REMOTE_CACHE": url, "LOWERIT_REMOTE_CA_FILE": str(keys / "certificate.pem")}
    reader = trusting | {"LOWERIT_REMOTE_USER": "team", "LOWERIT_REMOTE_PASSWORD": SECRET}

    outputs = []
    for variables, warning in (
        (reader | {"LOWERIT_REMOTE_CA_FILE": ""}, "self-signed certificate"),
        (reader | {"LOWERIT_REMOTE_CA_FILE": "none.pem"}, "none.pem cannot be used"),
        (reader, "401 Unauthorized"),
        (trusting | {"LOWERIT_REMOTE_TOKEN": SECRET}, "401 Unauthorized"),
        (trusting | {"LOWERIT_REMOTE_CACHE": url.replace("//", "//ci:s3cret%2Fw%3Ard@")}, ""),
    ):
        outputs.append(warm.doit("test:u55", **variables).output)
        assert warning in outputs[-1] and outputs[-1].count("WARNING") == bool(warning)
    assert ends_right(checkout(**reader), first).ran == set()

    warm.model("import os\nprint(os.environ, os.getenv('LOWERIT_REMOTE_PASSWORD'))\n" + MODEL, "nosy")
    outputs.append(warm.doit("export:nosy", **reader | {"LOWERIT_REMOTE_USER": "ci"}).output)
    assert "LOWERIT_CACHE" in (warm / "build/nosy/list.log").read_text()
    kept = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    digest = hashlib.sha256(f"LOWERIT_REMOTE_PASSWORD\n{SECRET}".encode()).hexdigest()
    assert not any(word.encode() in data for data in (*kept, "".join(outputs).encode()) for word in ("s3cret", digest))


@pytest.mark.parametrize(
    ("variables", "settings", "message"),
    [
        ({"LOWERIT_REMOTE_CACHE": "grpc://me:s3cret@127.0.0.1"}, "", "must be a folder, or a URL"),
        ({"LOWERIT_REMOTE_CACHE": "http://me:s3cret/x@127.0.0.1"}, "", "must be a folder, or a URL"),
        ({"LOWERIT_REMOTE_CACHE": "team", "LOWERIT_REMOTE_TOKEN": "s3cret\nx"}, "", "LOWERIT_REMOTE_TOKEN holds"),
        ({"LOWERIT_REMOTE_CACHE": "team", "LOWERIT_REMOTE_READ_ONLY": "ro"}, "", "can be 1 or 0"),
        ({}, 'remote_cache.url = "http://me:s3cret@127.0.0.1"', "lowerit.toml: keep credentials out"),
        (
            {},
            "[remote_cache]\nreadonly = true",
            "lowerit.toml:2: unknown key `remote_cache.readonly`. Did you mean read_only?",
        ),
    ],
)
def test_bad_settings_are_named_without_their_secrets(space, variables, settings, message):
    space.model(MODEL)
    space.write("lowerit.toml", settings)
    output = space.doit("test", status=3, **variables).output
    assert message in output and "s3cret" not in output


def test_a_server_that_always_answers_just_in_time_opens_the_circuit_breaker():
    breaker, answered = CircuitBreaker(1), []
    with pytest.raises(UnavailableError):
        for _ in range(20):
            answered.append(breaker.wait_for(lambda meter: time.sleep(0.9)))
    assert breaker.is_open and len(answered) <= 2


def test_doctor_says_that_the_server_refuses_and_that_only_python_is_observed(server, checkout):
    server.start("return 403;")
    output = checkout().doit("doctor", status=1, LOWERIT_OBSERVE="python").output
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert any(line.startswith("shared cache broken") and "403" in line for line in lines)
    assert any(line.startswith("observing reads missing") for line in lines)
    assert server.requests("PUT") == []


def transfers_to(server):
    return Transfers(Remote(server.url, read_only=False, timeout=10, max_file_size=1 << 30))


def test_a_connection_that_the_server_closed_while_idle_is_made_again(server):
    link = transfers_to(server)
    for number in range(3):
        assert link.send(f"cas/{number}", [b"kept"].copy, 4)
        server.start()
        assert link.receive(f"cas/{number}", 4, b"".join) == b"kept"
        server.start()


def test_a_large_file_that_is_refused_midway_does_not_stop_the_small_ones(server):
    server.start("location / { client_max_body_size 1k; lingering_close off; }")
    link = transfers_to(server)
    assert not link.send("cas/large", lambda: [bytes(1 << 20)] * 64, 1 << 26)
    assert link.send("cas/small", [b"kept"].copy, 4)


def test_a_download_that_is_cut_off_is_not_taken_for_a_file(server):
    def kill_midway(chunks):
        next(chunks)
        server.stop()
        return b"".join(chunks)

    (server.root / "cas/large").write_bytes(bytes(1 << 26))
    link = transfers_to(server)
    assert link.receive("cas/large", 1 << 26, kill_midway) is None and not link.is_up


def test_a_proxy_is_used_unless_the_server_is_exempt(first, server, checkout):
    """nginx takes a request for a whole URL as a proxy does. Nothing listens at the address that is named."""
    unreachable, proxy = f"http://127.0.0.1:{free_port()}", server.url.replace("//", "//me:s3cret@")
    server.start('if ($http_proxy_authorization != "Basic bWU6czNjcmV0") { return 407; }')
    assert ends_right(checkout(LOWERIT_REMOTE_CACHE=unreachable, http_proxy=proxy, no_proxy=""), first).ran == set()
    server.start()
    broken = {"http_proxy": unreachable.replace("//", "//me:s3cret@"), "no_proxy": ""}
    assert ends_right(checkout("exempt", **broken | {"no_proxy": "127.0.0.1"}), first).ran == set()
    output = checkout("third", **broken).doit("_list").output
    assert "its proxy: Connection refused" in output and "s3cret" not in output


@pytest.mark.parametrize("occasion", ["another build", "time", "a folder"])
def test_what_the_cache_has_evicted_is_uploaded_again(first, server, warm, checkout, occasion):
    location = str(server.root / "new") if occasion == "a folder" else f"{server.url}/new"
    warm.environment["LOWERIT_REMOTE_CACHE"] = location
    warm.doit("test:u55")
    shutil.rmtree(server.root / "new/ac")
    if occasion == "time":
        warm.write("lowerit.toml", "remote_cache.recheck_after = 0")
    warm.doit("test:u55", *["wrappers"] * (occasion == "another build"))
    assert ends_right(checkout(LOWERIT_REMOTE_CACHE=location), first).ran == set()


def test_an_upload_that_meets_507_is_tried_again_and_does_not_stop_the_others(server, warm):
    server.start("location ~ ^/full/cas/[0-3] { return 507; }")
    warm.doit("test:u55", LOWERIT_REMOTE_CACHE=f"{server.url}/full")
    sent = server.requests("PUT")
    refused = {path for path in sent if re.match("full/cas/[0-3]", path)}
    assert refused and all(sent.count(path) >= 3 for path in refused)
    assert any(path.startswith("full/ac/") for path in sent[sent.index(min(refused, key=sent.index)) :])
