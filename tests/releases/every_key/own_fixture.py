def state():
    return {}
