"""The measurements that the docs publish. Each module has `write(page)`."""
