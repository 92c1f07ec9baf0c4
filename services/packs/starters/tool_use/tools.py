"""The tools of an imagined shop. They read the tables below, and change nothing."""

ORDERS = {
    "A-101": {"status": "shipped", "tracking": "TRK5821", "total_usd": 34},
    "A-102": {"status": "processing", "tracking": None, "total_usd": 58},
    "A-103": {"status": "delivered", "tracking": "TRK7340", "total_usd": 19},
    "A-104": {"status": "processing", "tracking": None, "total_usd": 126},
    "A-105": {"status": "shipped", "tracking": "TRK9066", "total_usd": 47},
    "A-106": {"status": "processing", "tracking": None, "total_usd": 73},
    "A-107": {"status": "delivered", "tracking": "TRK2418", "total_usd": 88},
    "A-108": {"status": "shipped", "tracking": "TRK6675", "total_usd": 215},
    "A-109": {"status": "processing", "tracking": None, "total_usd": 41},
}
STOCK = {"PEN-1": 240, "PEN-2": 0, "INK-3": 17, "PAD-4": 63, "PAD-5": 0, "CLIP-6": 385, "TAPE-7": 52}
USD_PER_KG = {"US": 4, "CA": 6, "DE": 9, "FR": 11, "JP": 13}


def get_order(order_id: str) -> object:
    """Look up an order by its id, such as A-100."""
    return ORDERS.get(order_id, "There is no such order.")


def cancel_order(order_id: str) -> str:
    """Cancel an order by its id, such as A-100."""
    return f"{order_id} is cancelled." if order_id in ORDERS else "There is no such order."


def check_stock(sku: str) -> object:
    """Count the units in stock of a product, by its code, such as PEN-9."""
    return STOCK.get(sku, "There is no such product.")


def quote_shipping(country: str, weight_kg: float) -> object:
    """Price a parcel in US dollars. The country is a two-letter code in capitals."""
    return USD_PER_KG[country] * weight_kg if country in USD_PER_KG else "We do not ship there."
