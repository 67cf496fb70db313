from serving_fixtures import model, served  # noqa: F401
