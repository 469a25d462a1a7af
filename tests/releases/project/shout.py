def process(input):
    return input.upper()
