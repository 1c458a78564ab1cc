"""A local page for exploring the theory. It uses only the public interface of iclab."""
