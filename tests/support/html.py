import re


def compact(html):
    """Collapses white space as a browser does, so that an assertion does not depend on a template's line breaks."""
    return re.sub(r" ?(</?(?:p|small|td|th|dd|dt|li|div)\b[^>]*>) ?", r"\1", " ".join(html.split()))
