# A test token with EIP-3009's transferWithAuthorization. Anyone can mint it.

event Transfer:
    sender: indexed(address)
    receiver: indexed(address)
    amount: uint256

event AuthorizationUsed:
    authorizer: indexed(address)
    nonce: indexed(bytes32)

name: public(constant(String[11])) = "Test Dollar"
version: public(constant(String[1])) = "1"
decimals: public(constant(uint8)) = 6
DOMAIN: constant(bytes32) = keccak256("EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)")
TRANSFER: constant(bytes32) = keccak256("TransferWithAuthorization(address from,address to,uint256 value,uint256 validAfter,uint256 validBefore,bytes32 nonce)")

balanceOf: public(HashMap[address, uint256])
authorizationState: public(HashMap[address, HashMap[bytes32, bool]])

@external
def setBalance(holder: address, amount: uint256):
    self.balanceOf[holder] = amount

@external
def transferWithAuthorization(
    payer: address, payee: address, amount: uint256, start: uint256, end: uint256, nonce: bytes32,
    v: uint8, r: bytes32, s: bytes32
):
    assert start < block.timestamp and block.timestamp < end, "authorization is expired"
    assert not self.authorizationState[payer][nonce], "authorization is used"
    domain: bytes32 = keccak256(abi_encode(DOMAIN, keccak256(name), keccak256(version), chain.id, self))
    message: bytes32 = keccak256(abi_encode(TRANSFER, payer, payee, amount, start, end, nonce))
    assert ecrecover(keccak256(concat(b"\x19\x01", domain, message)), v, r, s) == payer, "invalid signature"
    assert self.balanceOf[payer] >= amount, "transfer amount exceeds balance"
    self.authorizationState[payer][nonce] = True
    log AuthorizationUsed(authorizer=payer, nonce=nonce)
    self.balanceOf[payer] -= amount
    self.balanceOf[payee] += amount
    log Transfer(sender=payer, receiver=payee, amount=amount)
