def cause_of(result):
    return result["message"][:60]
