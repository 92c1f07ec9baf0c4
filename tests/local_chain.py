"""A chain in this process behind JSON-RPC, with a token, a registry, and x402's own facilitator over HTTP."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import vyper
from eth_account import Account
from web3 import EthereumTesterProvider, Web3
from x402 import x402FacilitatorSync
from x402.mechanisms.evm.exact import ExactEvmFacilitatorScheme
from x402.mechanisms.evm.signers import FacilitatorWeb3Signer
from x402.schemas import SettleRequest


class LocalChain:
    def __init__(self):
        self.web3, self.lock = Web3(provider := EthereumTesterProvider()), threading.RLock()
        self.tester, self.network = provider.ethereum_tester, f"eip155:{self.web3.eth.chain_id}"
        self._request = provider.request_func(self.web3, self.web3.middleware_onion)
        self.gas, self.other_gas, self.payer = (
            Account.from_key(k.to_bytes()) for k in self.tester.backend.account_keys[1:4]
        )
        self.payee = Account.create().address
        self.token, self.registry = self._deploy("token"), self._deploy("registry")
        self.set_balance(1_000_000)
        self._start = self.tester.take_snapshot()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def reset(self):
        self.intercept = lambda name, carry_out: carry_out()
        """Stands between each call, by its method or path, and its effect."""
        with self.lock:
            self.tester.revert_to_snapshot(self._start)
        scheme = ExactEvmFacilitatorScheme(FacilitatorWeb3Signer(self.other_gas.key.hex(), self.url))
        self.facilitator = x402FacilitatorSync().register([self.network], scheme)

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def set_balance(self, amount):
        with self.lock:
            self.token.functions.setBalance(self.payer.address, amount).transact()

    @property
    def earned(self):
        with self.lock:
            return self.token.functions.balanceOf(self.payee).call()

    def pass_an_hour(self):
        with self.lock:
            self.tester.time_travel(int(time.time()) + 3700)

    def _deploy(self, name):
        source = (Path(__file__).parent / "serving/contracts" / f"{name}.vy").read_text()
        built = vyper.compile_code(source, output_formats=["abi", "bytecode"])
        sent = self.web3.eth.contract(**built).constructor().transact()
        return self.web3.eth.contract(self.web3.eth.get_transaction_receipt(sent)["contractAddress"], abi=built["abi"])

    def _rpc(self, call):
        try:
            with self.lock:
                reply = dict(self._request(call["method"], call["params"]))
        except Exception as error:
            reply = {"error": {"code": 3, "message": f"execution reverted: {error}"}}
        return Web3.to_json(reply | {"jsonrpc": "2.0", "id": call["id"]})

    def _facilitate(self, verb, body):
        if verb == "supported":
            return self.facilitator.get_supported().model_dump_json()
        given = SettleRequest.model_validate(body)
        return getattr(self.facilitator, verb)(given.payment_payload, given.payment_requirements).model_dump_json()

    def _handler(chain):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
                verb = self.path.partition("/facilitator/")[2]
                reply = chain.intercept(
                    verb or body["method"], lambda: chain._facilitate(verb, body) if verb else chain._rpc(body)
                )
                self.send_response(200 if reply else 503)
                self.end_headers()
                self.wfile.write((reply or "").encode())

            do_GET = do_POST

            def log_message(self, *_):
                pass

        return Handler
