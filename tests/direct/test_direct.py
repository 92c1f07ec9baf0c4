"""Direct peers. What needs iroh is in isolated.py, which runs in a network namespace that leads nowhere."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightforge.errors import BadInput
from nightforge.services.direct.address import DirectAddress, checked_relay, require_named_relay


@pytest.mark.slow
def test_with_iroh_in_network_namespaces():
    tools = all(map(shutil.which, ("unshare", "ip")))
    if not tools or subprocess.run(["unshare", "-rn", "ip", "link", "add", "type", "veth"]).returncode:
        pytest.skip("network namespaces cannot be made here")
    tests = [sys.executable, "-m", "pytest", "-q", "--tb=short", Path(__file__).with_name("isolated.py")]
    done = subprocess.run(["unshare", "-rn", *tests], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("text", "read"),
    [
        (" iroh://192.0.2.7:4400/\n", ("192.0.2.7", 4400, None)),
        ("IROH://Box.example.com:1/agents/bot", ("box.example.com", 1, None)),
        ("iroh://[2001:db8::7]:4400", ("2001:db8::7", 4400, None)),
        ("iroh+https://relay.example.com:443", ("relay.example.com", 443, "https://relay.example.com")),
        ("iroh+http://[::1]:3340/agents/bot", ("::1", 3340, "http://[::1]:3340")),
    ],
)
def test_an_address_is_read(text, read):
    address = DirectAddress.read(text)
    assert (address.host, address.port, address.relay) == read


@pytest.mark.parametrize(
    "rest",
    ["box", "box:0", "box:65536", "0.0.0.0:1", "[::]:1", "224.0.0.1:1", "me@box:1", "box:1?x", "a..b:1"],
)
def test_what_names_no_one_machine_is_refused(rest):
    with pytest.raises(BadInput, match="such as iroh://"):
        DirectAddress.read(f"iroh://{rest}")


@given(
    st.sampled_from(["iroh://", "iroh+https://"]), st.text("ab019.:[]/@%-é\x1b ", max_size=12), st.integers(0, 70000)
)
def test_any_text_is_refused_or_read_the_same_way_twice(scheme, host, port):
    try:
        address = DirectAddress.read(f"{scheme}{host}:{port}")
    except BadInput:
        return
    assert DirectAddress.read(address.url) == address and address.url.isprintable()
    assert not address.relay or checked_relay(address.relay) == address.relay


def test_a_relay_must_be_the_one_that_the_caller_names():
    require_named_relay("iroh+https://relay.example.com", "https://Relay.example.com:443/")
    for url, named in [
        ("iroh+https://relay.example.com", None),
        ("iroh+https://relay.example.com", "https://other.example.com"),
        ("iroh+https://relay.example.com", "https://relay.example.com/path"),
        ("iroh://192.0.2.7:4400", "https://relay.example.com"),
    ]:
        with pytest.raises(BadInput, match="--relay"):
            require_named_relay(url, named)
