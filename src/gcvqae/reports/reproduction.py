def write_reproduction(folder):
    return folder
