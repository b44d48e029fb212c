import xmlrpc.client

import aiohttp


async def call(oned, method, *params):
    """What another tool would send."""
    body = xmlrpc.client.dumps((f"{oned.username}:{oned.password}", *params), method)
    async with aiohttp.ClientSession() as http, http.post(oned.url, data=body) as response:
        succeeded, value, *_ = xmlrpc.client.loads(await response.read())[0][0]
    assert succeeded, value
    return value
