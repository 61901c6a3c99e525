"""Answers the question that a page asks before a harmful change."""


def is_question(response):
    return response.status_code == 409 and b"Check before you save" in response.content


def effects_shown(response):
    assert is_question(response), response.content
    assert "notice success" not in response.text
    return response.context["preview"].sentences


def agree(browser, question):
    """Sends the question's own form, as a browser would."""
    data = {"accepted": question.context["preview"].consent}
    for name, value in question.context["fields"]:
        data.setdefault(name, []).append(value)
    return browser.post(question.wsgi_request.get_full_path(), data)


def confirmed(browser, path, data=None):
    response = browser.post(path, data)
    return agree(browser, response) if is_question(response) else response
