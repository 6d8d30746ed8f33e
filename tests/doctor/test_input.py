"""`doctor FILE` on text as people save it."""

import json
import subprocess
import sys

import pytest

from builder import cli
from builder.doctor.scan import scan

FAULT = "E cuda_dnn.cc:10] Loaded runtime CuDNN library: 8.2.4 but source was compiled with: 8.6.0."
WRAPPED = f"{FAULT[:40]}\n{FAULT[40:]}\n"


@pytest.fixture
def doctor(tmp_path, capsys):
    def run(content):
        (tmp_path / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
        code = cli.run(["doctor", str(tmp_path / "log"), "--json"])
        shown = capsys.readouterr()
        return code, json.loads(shown.out) if shown.out else shown.err

    return run


def notebook(*cells):
    return json.dumps({"cells": cells, "nbformat": 4}, indent=1)


def printed(output):
    return {"cell_type": "code", "source": [], "outputs": [{"output_type": "stream", "text": output.splitlines(True)}]}


FORMS = {
    "UTF-16 from PowerShell": WRAPPED.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no mark": WRAPPED.encode("utf-16-be"),
    "UTF-16 appended to UTF-8": b"started\n" + WRAPPED.encode("utf-16"),
    "UTF-16 with letters beyond ASCII": WRAPPED.replace(" ", "\u00a0\u200b").encode("utf-16"),
    "UTF-16 in many pieces": ("step\r\n" * 30_000 + WRAPPED.replace(" ", "\u00a0\u200b")).encode("utf-16"),
    "truncated in place": bytes(100_000) + WRAPPED.encode(),
    "UTF-32": WRAPPED.encode("utf-32"),
    "a Windows code page": f"Größe\n{WRAPPED}".encode("cp1252"),
    "no-break and zero-width spaces": WRAPPED.replace(" ", "\u00a0\u200b"),
    "colours that lost their escape": f"[31m{FAULT[:30]}[0m[1m{FAULT[30:]}[0m",
    "HTML": "".join(f"&gt; {line}\n" for line in WRAPPED.splitlines()),
    "a notebook": notebook(printed(WRAPPED)),
    "a notebook cut short": notebook(printed(WRAPPED))[:-20],
    "Docker's log file": "".join(
        json.dumps({"log": part, "stream": "stderr"}) + "\n" for part in WRAPPED.splitlines(True)
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_form(doctor, form):
    code, found = doctor(FORMS[form])
    assert (code, found["cause"]) == (1, "cudnn-mismatch")
    assert "8.6 or a later 8.x" in found["remedy"]
    assert found["image"]["cuda"] == "11.8"


def test_a_notebooks_prose_and_comments_are_not_evidence(doctor):
    prose = {"cell_type": "markdown", "source": [FAULT]}
    code = {"cell_type": "code", "source": ["# os.environ['CUDA_VISIBLE_DEVICES'] = '-1'\n", f"# {FAULT}"]}
    exit_code, found = doctor(notebook(prose, code, printed("[]\n")))
    assert (exit_code, found["cause"]) == (0, "inconclusive")


def test_a_notebooks_traceback_is(doctor):
    error = {"output_type": "error", "evalue": "", "traceback": [f"\x1b[0;31m{FAULT}\x1b[0m"]}
    assert doctor(notebook({"cell_type": "code", "outputs": [error]}))[1]["lines"] == [FAULT]


@pytest.mark.parametrize(
    "line",
    [
        "https://me:s3cr3tvalue@proxy.example/ MESSAGE",
        "MESSAGE; PATH: https://me:s3cr3tvalue",
        "MESSAGE AZURE_STORAGE_KEY=s3cr3tvalue",
        "MESSAGE {'password': 'two s3cr3tvalue words'}",
        "MESSAGE http://localhost:8888/lab?token=s3cr3tvalue",
        "MESSAGE https://a.example/b?sv=1&sig=s3cr3tvalue",
        "docker login -u me -p s3cr3tvalue; MESSAGE",
        "run --api-key s3cr3tvalue MESSAGE",
        "MESSAGE Authorization: Bearer s3cr3tvalue",
        "MESSAGE hf_s3cr3tvalue0123456789",
        f"MESSAGE {'x' * 260} https://me:s3cr3tvalue@proxy.example/",
    ],
)
def test_secrets_are_redacted(doctor, line):
    _, found = doctor(line.replace("MESSAGE", "libdevice not found at"))
    assert "libdevice not found at" in found["lines"][0]
    assert "s3cr3" not in json.dumps(found)


@pytest.mark.parametrize(("content", "said"), [(b" \n", "2>&1"), (b"\x89PNG\r\n", "picture")])
def test_what_is_no_report_is_bad_input(doctor, content, said):
    code, error = doctor(content)
    assert code == 2
    assert said in error


def test_endless_input_stops_at_the_limit(capsys):
    assert cli.run(["doctor", "/dev/zero"]) == 2
    assert "256 MiB" in capsys.readouterr().err


def test_a_missing_file_and_a_folder_are_bad_input(tmp_path, capsys):
    assert cli.run(["doctor", str(tmp_path / "absent")]) == cli.run(["doctor", str(tmp_path)]) == 2
    assert capsys.readouterr().err.count("Cannot read") == 2


def test_standard_input_and_the_text_report():
    command = [sys.executable, "-m", "builder", "doctor", "-"]
    report = f"\x1b]0;title\x07{FAULT}\nTF-TRT Warning: Could not find TensorRT\n"
    done = subprocess.run(command, input=report.encode("utf-16"), capture_output=True)
    shown = done.stdout.decode()
    assert done.returncode == 1
    assert shown.startswith("Cause: cudnn-mismatch\n")
    assert shown.index(FAULT) < shown.index("Harmless:") < shown.index("TF-TRT") < shown.index("docker run")
    assert "\x1b" not in shown


@pytest.mark.parametrize("cut", range(1, len(FAULT), 7))
def test_a_message_may_straddle_two_pieces(cut):
    hits = scan(["." * 5000 + FAULT[:cut], FAULT[cut:] + "." * 5000])
    assert [hit.values for hit in hits if hit.values] == [{"loaded": "8.2.4", "compiled": "8.6.0"}]


@pytest.mark.parametrize("end", ["\n", " "])
def test_100_mb_take_seconds_and_little_memory(tmp_path, end):
    line = f"2031-05-06 07:08:09.123456: I executor.cc:10] successful NUMA node read from SysFS had negative value{end}"
    path = tmp_path / "large"
    with path.open("w") as file:
        file.writelines(f"{line}{number}{end}" for number in range(10**8 // len(line)))
        file.write(FAULT)
    script = (
        "import sys, time; from builder import cli; cli.run(['doctor', sys.argv[1]]);"
        "print(time.process_time(), open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    shown = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True).stdout
    path.unlink()
    seconds, kilobytes = map(float, shown.split()[-2:])
    assert shown.startswith("Cause: cudnn-mismatch")
    assert seconds < 15
    assert kilobytes < 80_000
