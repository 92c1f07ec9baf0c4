# The part of an ERC-8004 identity registry that publishing uses, for tests.

event Registered:
    agentId: indexed(uint256)
    agentURI: String[1]
    owner: indexed(address)

count: public(uint256)
balanceOf: public(HashMap[address, uint256])
ownerOf: public(HashMap[uint256, address])
tokenURI: public(HashMap[uint256, String[4000]])

@external
def register() -> uint256:
    number: uint256 = self.count
    self.count += 1
    self.ownerOf[number] = msg.sender
    self.balanceOf[msg.sender] += 1
    log Registered(agentId=number, agentURI="", owner=msg.sender)
    return number

@external
def setAgentURI(agentId: uint256, newURI: String[4000]):
    assert self.ownerOf[agentId] == msg.sender, "Not authorized"
    self.tokenURI[agentId] = newURI
